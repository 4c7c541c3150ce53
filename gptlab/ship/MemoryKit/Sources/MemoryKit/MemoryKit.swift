import CoreML
import Foundation

/// One package on one set of compute units, as `Models/trials.json` lists it.
struct Trial: Decodable {
    let file: String
    let layout: PackageLayout
    let length: Int
    /// The raw value of an `MLComputeUnits`.
    let computeUnits: Int
    let label: String
}

private let models = Bundle.module.url(forResource: "Models", withExtension: nil)!

/// Measures the next trial into `readings.csv`. Call it once a launch, off the main thread.
public func measureNext(in place: URL? = nil) -> String {
    let folder = place ?? FileManager.default.urls(for: .documentDirectory, in: .userDomainMask)[0]
    do {
        let all = try trials()
        let index = started(in: folder)
        guard index < all.count else { return "All \(all.count) trials are done." }
        // Counted first, so that a trial which gets the app killed is not tried for ever.
        try Data(String(index + 1).utf8).write(to: folder.appendingPathComponent("next.txt"))
        let trial = all[index]
        let url = folder.appendingPathComponent("readings.csv")
        let recorder = try Recorder(url: url, label: trial.label)
        do {
            // Compiling is a phase of its own, before the baseline. Its new path is a cold one.
            let compiled = try MLModel.compileModel(at: models.appendingPathComponent(trial.file))
            try run(trial, at: compiled, recorder: recorder)
            recorder.enter("done")
        } catch {
            recorder.enter("done", error: "Core ML: \(error.localizedDescription)")
        }
        return "Finished trial \(index + 1) of \(all.count)."
    } catch {
        return "Could not measure: \(error.localizedDescription)"
    }
}

public func remaining(in folder: URL) throws -> Int {
    return max(0, try trials().count - started(in: folder))
}

private func run(_ trial: Trial, at url: URL, recorder: Recorder) throws {
    defer { try? FileManager.default.removeItem(at: url) }
    let ids = (0..<trial.length).map { Int32($0 % 2) }
    Thread.sleep(forTimeInterval: 0.5)
    recorder.enter("baseline")
    Thread.sleep(forTimeInterval: 0.2)
    try autoreleasepool {
        recorder.enter("load")
        let predictor = try load(trial, at: url)
        recorder.enter("settle")
        Thread.sleep(forTimeInterval: 2)
        recorder.enter("first predict")
        _ = try predictor.logits(after: ids)
        recorder.enter("later predicts")
        for _ in 0..<2 {
            predictor.forget()
            _ = try predictor.logits(after: ids)
        }
        recorder.enter("unload")
        predictor.unload()
    }
    Thread.sleep(forTimeInterval: 2)
    recorder.enter("warm load")
    _ = try load(trial, at: url)
}

/// It never falls back: the reading would be of other compute units than its label says.
private func load(_ trial: Trial, at url: URL) throws -> Predictor {
    guard let units = MLComputeUnits(rawValue: trial.computeUnits), isAvailable(units) else {
        throw CocoaError(.featureUnsupported)
    }
    let predictor = try Predictor(
        url: url, layout: trial.layout, computeUnits: units, allowsFallback: false
    )
    try predictor.load()
    return predictor
}

/// The CPU with the Neural Engine alone came with iOS 16.
private func isAvailable(_ units: MLComputeUnits) -> Bool {
    if #available(iOS 16, macOS 13, *) { return true }
    return [.cpuOnly, .cpuAndGPU, .all].contains(units)
}

private func trials() throws -> [Trial] {
    let data = try Data(contentsOf: models.appendingPathComponent("trials.json"))
    return try JSONDecoder().decode([Trial].self, from: data)
}

private func started(in folder: URL) -> Int {
    let text = try? String(contentsOf: folder.appendingPathComponent("next.txt"), encoding: .utf8)
    return Int(text ?? "") ?? 0
}
