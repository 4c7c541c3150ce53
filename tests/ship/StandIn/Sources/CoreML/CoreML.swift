// The signatures that gptlab uses of Core ML, as Apple documents them, answered by the portable runtime.

import Bridge
@_exported import Foundation

public enum MLComputeUnits: Int, Sendable {
    case cpuOnly, cpuAndGPU, all, cpuAndNeuralEngine
}

open class MLModelConfiguration {
    open var computeUnits = MLComputeUnits.all
    open var functionName: String?
    public init() {}
}

public enum MLMultiArrayDataType: Sendable {
    case int32, float16, float32
}

open class MLMultiArray {
    public let shape: [NSNumber]
    public let strides: [NSNumber]
    public let dataType: MLMultiArrayDataType
    public let dataPointer: UnsafeMutableRawPointer

    fileprivate init(shape: [Int], strides: [Int], dataType: MLMultiArrayDataType, bytes: [UInt8]) {
        self.shape = shape.map { NSNumber(value: $0) }
        self.strides = strides.map { NSNumber(value: $0) }
        self.dataType = dataType
        dataPointer = .allocate(byteCount: bytes.count, alignment: 64)
        dataPointer.copyMemory(from: bytes, byteCount: bytes.count)
    }

    public convenience init<C: Collection>(_ data: C) throws where C.Element: FixedWidthInteger {
        let bytes = data.map { Int32($0) }.withUnsafeBytes { Array($0) }
        self.init(shape: [data.count], strides: [1], dataType: .int32, bytes: bytes)
    }

    deinit { dataPointer.deallocate() }

    fileprivate var integers: [Int] {
        (0..<shape[0].intValue).map { Int(dataPointer.load(fromByteOffset: 4 * $0, as: Int32.self)) }
    }
}

open class MLFeatureValue {
    public let multiArrayValue: MLMultiArray?
    public init(multiArray value: MLMultiArray) { multiArrayValue = value }
}

public protocol MLFeatureProvider {
    var featureNames: Set<String> { get }
    func featureValue(for featureName: String) -> MLFeatureValue?
}

open class MLDictionaryFeatureProvider: MLFeatureProvider {
    private let values: [String: MLFeatureValue]

    public init(dictionary: [String: Any]) throws {
        values = dictionary.mapValues { MLFeatureValue(multiArray: $0 as! MLMultiArray) }
    }

    public var featureNames: Set<String> { Set(values.keys) }
    open func featureValue(for featureName: String) -> MLFeatureValue? { values[featureName] }
}

open class MLState {
    fileprivate let id = UUID().uuidString
    deinit { _ = try? ask("release", ["id": id]) }
}

open class MLModel {
    private let id = UUID().uuidString

    public init(contentsOf url: URL, configuration: MLModelConfiguration) throws {
        try ask("load", [
            "id": id, "path": url.path, "function": configuration.functionName ?? "",
            "units": configuration.computeUnits.rawValue, "on_main_thread": Thread.isMainThread,
        ])
    }

    deinit { _ = try? ask("release", ["id": id]) }

    open class func compileModel(at modelURL: URL) throws -> URL {
        URL(fileURLWithPath: try ask("compile", ["path": modelURL.path]).text!)
    }

    public func makeState() -> MLState { MLState() }

    open func prediction(from input: MLFeatureProvider) throws -> MLFeatureProvider {
        try predict(input, state: "")
    }

    public func prediction(from input: MLFeatureProvider, using state: MLState) throws -> MLFeatureProvider {
        try predict(input, state: state.id)
    }

    private func predict(_ input: MLFeatureProvider, state: String) throws -> MLFeatureProvider {
        var inputs: [String: [Int]] = [:]
        for name in input.featureNames {
            inputs[name] = input.featureValue(for: name)!.multiArrayValue!.integers
        }
        let reply = try ask("predict", ["id": id, "state": state, "inputs": inputs, "pooled": pools > 0])
        let logits = MLMultiArray(
            shape: reply.shape!, strides: reply.strides!, dataType: reply.isHalf! ? .float16 : .float32,
            bytes: Array(reply.floats!)
        )
        return try MLDictionaryFeatureProvider(dictionary: [reply.text!: logits])
    }
}
