extension Predictor {
    /// Add the package to your target, then call `try Predictor().logits(after: [464, 3290])`.
    public convenience init(bundle: Bundle = .main, computeUnits: MLComputeUnits = .all) throws {
        guard let url = bundle.url(forResource: "RESOURCE", withExtension: "mlmodelc") else {
            throw CocoaError(.fileNoSuchFile)
        }
        let layout = Layout(FIELDS)
        try self.init(url: url, layout: layout, computeUnits: computeUnits)
    }
}
