// From token ids to logits, with a package that gptlab converted.
// This file needs no other. It has not yet been compiled against Apple's Core ML.

import CoreML
import Foundation

/// How a package wants to be called.
public struct PackageLayout: Codable, Sendable {
    /// The lengths that it takes, rising. For a range, the two bounds.
    public let lengths: [Int]
    public let isRange: Bool
    /// One function for each length, or none if the default function takes them all.
    public let functions: [String]
    public let takesPosition: Bool
    public let isStateful: Bool
    /// The tokens that its `prefill` function reads in one call, or 0 if it has none.
    public let chunk: Int
    public let givesLastRow: Bool
    public let vocabSize: Int

    public var longest: Int { lengths[lengths.count - 1] }
}

/// Some of the logits that the package gave for a short prompt when it was exported.
public struct RecordedAnswer: Codable, Sendable {
    let ids: [Int32]
    let tokens: [Int]
    let logits: [Float]

    /// Rounding moves logits by about a hundredth of their spread, and a lost cache by far more.
    fileprivate func matches(_ row: [Float]) -> Bool {
        func spread(_ values: [Float]) -> Float {
            let mean = values.reduce(0, +) / Float(values.count)
            return values.reduce(0) { $0 + ($1 - mean) * ($1 - mean) }.squareRoot()
        }
        return spread(zip(tokens, logits).map { row[$0] - $1 }) <= 0.1 * spread(logits)
    }
}

public enum PredictorError: Error {
    case promptDoesNotFit, needsIOS18, noLogits, tokenOutsideVocabulary
}

/// Core ML ran the model and threw nothing, but its logits were wrong.
public struct WrongAnswer: LocalizedError {
    public var errorDescription: String? { "Its answer is not the one that was recorded at export." }
}

/// Reads only what is new in each prompt, and answers as a fresh start would.
///
/// Its calls block, and it is for one thread at a time. A function is loaded when it is first used.
public final class Predictor {
    /// What Core ML refused or got wrong, and what is used in its place.
    public private(set) var fallbacks: [String] = []
    public let layout: PackageLayout

    /// Up to this many tokens are read sooner one by one than in a padded chunk.
    private static let fewTokens = 3
    private static let prefill = "prefill"

    private let url: URL
    private let allowsFallback: Bool
    private let answer: RecordedAnswer?
    private let keptCopy: URL?
    /// The functions that have given the recorded answer on these compute units.
    private var checked: Set<String?> = []
    private var computeUnits: MLComputeUnits
    private var usesPrefill: Bool
    private var compiledCopy: URL?
    /// By function. The default function has no name.
    private var models: [String?: MLModel] = [:]
    /// An `MLState`. Naming that type here would need iOS 18.
    private var state: AnyObject?
    /// The tokens whose keys and values are in the state.
    private var cached: [Int32] = []

    private struct Refusal: Error {
        let function: String?
        let cause: Error
    }

    /// `url` is an `.mlmodelc`, or else an `.mlpackage` to compile on first use. The compiled model
    /// stays at `keptCopy`, if that is given, where the next launch finds it and Core ML's cache for it.
    public init(
        url: URL, layout: PackageLayout, computeUnits: MLComputeUnits = .all,
        allowsFallback: Bool = true, answer: RecordedAnswer? = nil, keptCopy: URL? = nil
    ) throws {
        if layout.isStateful || !layout.functions.isEmpty {
            guard #available(iOS 18, macOS 15, *) else { throw PredictorError.needsIOS18 }
        }
        self.url = url
        self.layout = layout
        self.computeUnits = computeUnits
        self.allowsFallback = allowsFallback
        self.answer = answer
        self.keptCopy = keptCopy
        usesPrefill = layout.chunk > 1
    }

    deinit {
        if let copy = compiledCopy, copy != keptCopy { try? FileManager.default.removeItem(at: copy) }
    }

    /// The logits of the token that follows `ids`.
    public func logits(after ids: [Int32]) throws -> [Float] {
        guard (1...layout.longest).contains(ids.count) else {
            throw PredictorError.promptDoesNotFit
        }
        guard ids.allSatisfy({ (0..<layout.vocabSize).contains(Int($0)) }) else {
            throw PredictorError.tokenOutsideVocabulary
        }
        return try withFallbacks {
            try check(withPrefill: ids.count > Predictor.fewTokens)
            return try layout.isStateful ? throughCache(ids, inChunks: usesPrefill) : wholePrompt(ids)
        }
    }

    /// Loads every function now, so that no later call waits for one.
    public func load() throws {
        try withFallbacks {
            let buckets: [String?] = layout.functions
            for function in buckets.isEmpty ? [nil] : buckets { _ = try model(function) }
            if usesPrefill { _ = try model(Predictor.prefill) }
            try check(withPrefill: true)
        }
    }

    /// Gives back the model's memory. The next call loads it again.
    public func unload() {
        autoreleasepool {
            forget()
            models = [:]
        }
    }

    /// Drops the KV cache, and so all that it holds of the text.
    public func forget() {
        state = nil
        cached = []
    }

    // MARK: From a prompt to calls

    /// Padding goes on the right, where no token looks.
    private func wholePrompt(_ ids: [Int32]) throws -> [Float] {
        let slot = layout.lengths.firstIndex { $0 >= ids.count }!
        let length = layout.isRange ? max(ids.count, layout.lengths[0]) : layout.lengths[slot]
        var inputs = ["input_ids": padded(ids[...], to: length)]
        if layout.takesPosition { inputs["position"] = [Int32(ids.count - 1)] }
        let function = layout.functions.isEmpty ? nil : layout.functions[slot]
        return try call(function, inputs, row: ids.count - 1)
    }

    /// Rewinds to the prefix that `ids` shares with the last prompt, and reads on from there.
    private func throughCache(_ ids: [Int32], inChunks: Bool) throws -> [Float] {
        let shared = zip(cached, ids).prefix { $0 == $1 }.count
        var done = min(shared, ids.count - 1)
        if done == 0 { forget() }
        var logits: [Float] = []
        while done < ids.count {
            try Task.checkCancellation()
            let isChunk = inChunks && ids.count - done > Predictor.fewTokens
            let size = isChunk ? layout.chunk : 1
            let start = min(done, layout.longest - size)  // a chunk cannot hang over the end
            let end = min(start + size, ids.count)
            let row = end - start - 1
            var inputs = ["input_ids": padded(ids[start..<end], to: size), "position": [Int32(start)]]
            if isChunk && layout.givesLastRow { inputs["row"] = [Int32(row)] }
            let function = isChunk ? Predictor.prefill : nil
            cached = Array(ids[..<start])  // in case the call fails
            logits = try call(function, inputs, row: end == ids.count ? row : nil)
            cached = Array(ids[..<end])
            done = end
        }
        if !logits.allSatisfy(\.isFinite) { forget() }  // no mask hides a NaN from the next prompt
        return logits
    }

    /// The last token is repeated. The row of token 0 may be all zeros, which can give NaN.
    private func padded(_ ids: ArraySlice<Int32>, to length: Int) -> [Int32] {
        Array(ids) + Array(repeating: ids.last!, count: length - ids.count)
    }

    /// A cache that loses what is written to it throws nothing, so each function is tried once.
    private func check(withPrefill: Bool) throws {
        guard let answer = answer else { return }
        let functions = withPrefill && usesPrefill ? [nil, Predictor.prefill] : [nil]
        let alreadyRead = cached
        for function in functions where !checked.contains(function) {
            forget()
            // The last token goes to the default function, which must see what the others left.
            if function != nil { _ = try throughCache(answer.ids.dropLast(), inChunks: true) }
            let row = try layout.isStateful ? throughCache(answer.ids, inChunks: false) : wholePrompt(answer.ids)
            forget()
            guard answer.matches(row) else { throw Refusal(function: function, cause: WrongAnswer()) }
            checked.insert(function)
        }
        // A chunk rounds differently, so the few tokens that the check displaced are read singly again.
        if cached != alreadyRead { _ = try throughCache(alreadyRead, inChunks: false) }
    }

    // MARK: Core ML

    /// The logits of the call's token at `row`, or none if no row is wanted.
    private func call(_ function: String?, _ inputs: [String: [Int32]], row: Int?) throws -> [Float] {
        // Without a pool, Core ML's outputs would pile up until the thread next rests.
        try autoreleasepool {
            let arrays: [String: Any] = try inputs.mapValues { try MLMultiArray($0) }
            let output = try predict(function, try MLDictionaryFeatureProvider(dictionary: arrays))
            guard let logits = output.featureValue(for: "output_logits")?.multiArrayValue else {
                throw PredictorError.noLogits
            }
            guard let row = row else { return [] }
            return floats(in: logits, row: logits.shape[0].intValue == 1 ? 0 : row)
        }
    }

    /// Reads the bytes itself: `MLShapedArray(converting:)` traps on fp16 before iOS 17, and copies every row.
    private func floats(in array: MLMultiArray, row: Int) -> [Float] {
        let start = row * array.strides[0].intValue
        let step = array.strides[1].intValue
        let places = stride(from: start, to: start + step * array.shape[1].intValue, by: step)
        return withExtendedLifetime(array) {
            let base = array.dataPointer
            if array.dataType == .float32 {
                return places.map { base.load(fromByteOffset: 4 * $0, as: Float.self) }
            }
            return places.map { widened(base.load(fromByteOffset: 2 * $0, as: UInt16.self)) }
        }
    }

    /// An fp16 from its bits, as Intel's Macs and simulators have no `Float16`.
    private func widened(_ bits: UInt16) -> Float {
        let sign = UInt32(bits & 0x8000) << 16
        let rest = UInt32(bits & 0x7FFF) << 13
        let isFinite = bits & 0x7C00 != 0x7C00
        return Float(bitPattern: sign | rest | (isFinite ? 0 : 0x7F80_0000)) * 0x1p112
    }

    private func predict(_ function: String?, _ input: MLFeatureProvider) throws -> MLFeatureProvider {
        guard layout.isStateful, #available(iOS 18, macOS 15, *) else {
            let loaded = try model(function)
            return try refusable(function) { try loaded.prediction(from: input) }
        }
        let shared = try (state as? MLState) ?? model(nil).makeState()
        state = shared
        let loaded = try model(function)
        return try refusable(function) { try loaded.prediction(from: input, using: shared) }
    }

    private func model(_ function: String?) throws -> MLModel {
        if let loaded = models[function] { return loaded }
        let configuration = MLModelConfiguration()
        configuration.computeUnits = computeUnits
        if #available(iOS 18, macOS 15, *) { configuration.functionName = function }
        if url.pathExtension == "mlpackage" && compiledCopy == nil {
            compiledCopy = try compile()
        }
        let loaded = try refusable(function) {
            try autoreleasepool {
                try MLModel(contentsOf: compiledCopy ?? url, configuration: configuration)
            }
        }
        models[function] = loaded
        return loaded
    }

    private func compile() throws -> URL {
        let manager = FileManager.default
        if let kept = keptCopy, manager.fileExists(atPath: kept.path) { return kept }
        let compiled = try MLModel.compileModel(at: url)
        guard let kept = keptCopy else { return compiled }
        let folder = kept.deletingLastPathComponent()
        try? manager.removeItem(at: folder)  // with the copy of any earlier export
        try? manager.createDirectory(at: folder, withIntermediateDirectories: true)
        return (try? manager.moveItem(at: compiled, to: kept)) == nil ? compiled : kept
    }

    // MARK: When Core ML refuses

    private func refusable<Value>(_ function: String?, _ work: () throws -> Value) throws -> Value {
        do {
            return try work()
        } catch {
            throw Refusal(function: function, cause: error)
        }
    }

    private func withFallbacks<Value>(_ work: () throws -> Value) throws -> Value {
        while true {
            do {
                return try work()
            } catch let refusal as Refusal {
                try fallBack(from: refusal)
            }
        }
    }

    /// First gives up prefill, then the Neural Engine, then the GPU.
    private func fallBack(from refusal: Refusal) throws {
        guard allowsFallback else { throw refusal.cause }
        let remedy: String
        if refusal.function == Predictor.prefill {
            forget()
            models[Predictor.prefill] = nil
            usesPrefill = false
            remedy = "Core ML failed at prefill, so prompts are read a token at a time."
        } else if computeUnits != .cpuOnly {
            unload()
            checked = []
            usesPrefill = layout.chunk > 1
            computeUnits = computeUnits == .all ? .cpuAndGPU : .cpuOnly
            let units = computeUnits == .cpuOnly ? "the CPU alone" : "the CPU and GPU"
            remedy = "Core ML failed to run the model, so it is tried on \(units)."
        } else {
            // The kept copy may be what is wrong, so the next launch compiles again.
            if let kept = keptCopy { try? FileManager.default.removeItem(at: kept) }
            if compiledCopy == keptCopy { compiledCopy = nil }
            throw refusal.cause
        }
        let notice = "\(remedy) The reason: \(refusal.cause.localizedDescription)"
        fallbacks.append(notice)
        NSLog("%@", notice)
    }
}


/// This process's memory, as iOS counts it against a limit.
struct Footprint {
    /// The columns that say which package and device a reading is of.
    static let columns =
        "model,shape,length,runtime,target,precision,logits,kv_cache,prefill,weights,graph,compute_units,device"

    let now: Int64
    /// The kernel's own record of the highest that it has been, which misses no spike.
    let peak: Int64

    init?() {
        var info = task_vm_info_data_t()
        let words = MemoryLayout<task_vm_info_data_t>.size / MemoryLayout<integer_t>.size
        var count = mach_msg_type_number_t(words)
        let status = withUnsafeMutablePointer(to: &info) { pointer in
            pointer.withMemoryRebound(to: integer_t.self, capacity: words) {
                task_info(mach_task_self_, task_flavor_t(TASK_VM_INFO), $0, &count)
            }
        }
        guard status == KERN_SUCCESS else { return nil }
        now = Int64(info.phys_footprint)
        peak = info.ledger_phys_footprint_peak
    }

    static var device: String {
        var system = utsname()
        uname(&system)
        let machine = withUnsafeBytes(of: system.machine) { bytes in
            String(decoding: bytes.prefix(while: { $0 != 0 }), as: UTF8.self)
        }
        return "\(machine) \(ProcessInfo.processInfo.operatingSystemVersionString)"
    }

    static func quoted(_ text: String) -> String {
        let line = text.components(separatedBy: .newlines).joined(separator: " ")
        return "\"" + line.replacingOccurrences(of: "\"", with: "\"\"") + "\""
    }
}

/// The package that was exported with this file.
enum ExportedModel {
    static let layout = PackageLayout(
        lengths: [16],
        isRange: false,
        functions: [],
        takesPosition: true,
        isStateful: true,
        chunk: 4,
        givesLastRow: true,
        vocabSize: 130
    )
    static let answer = RecordedAnswer(
        ids: [110, 82, 66, 35, 40, 5],
        tokens: [1, 13, 19, 21, 25, 34, 37, 39, 45, 55, 62, 66, 83, 84, 85, 87, 90, 91, 99, 100, 101, 102, 104, 106, 117, 119, 120, 122, 126],
        logits: [1.4277, 1.2939, 1.4785, -0.0152, 0.5342, 3.0762, 2.3184, 1.1104, 2.3047, -0.8677, 1.9014, 1.2773, 0.8364, 1.0752, 1.9434, 0.6245, 2.9082, -1.3398, -0.564, 1.1553, 1.0742, 0.9971, -2.209, -1.6006, -0.2646, 2.5664, -0.4014, 2.6992, 0.2379]
    )

    static var bundle: Bundle {
        #if EXPORTED_PACKAGE
        return .module
        #else
        return .main
        #endif
    }
}

extension Predictor {
    /// The processors that the verdict in the README is for.
    public static var defaultComputeUnits: MLComputeUnits {
        return .cpuOnly
    }

    /// As in `try Predictor().logits(after: [464, 3290])`.
    public convenience init(
        bundle: Bundle? = nil, computeUnits: MLComputeUnits = Predictor.defaultComputeUnits
    ) throws {
        // Xcode has compiled it, unless `swift build` made the bundle.
        let holder = bundle ?? ExportedModel.bundle
        let places = [(holder, "mlmodelc"), (bundle ?? .main, "mlmodelc"), (holder, "mlpackage")]
        let found = places.compactMap { $0.url(forResource: "llama_n_embd_32_n_layer_1_n_head_4_n_inner_64_static_16_iOS18_last_kv_cache_prefill_4", withExtension: $1) }
        guard let url = found.first else { throw CocoaError(.fileNoSuchFile) }
        let caches = FileManager.default.urls(for: .cachesDirectory, in: .userDomainMask).first
        try self.init(
            url: url, layout: ExportedModel.layout, computeUnits: computeUnits, answer: ExportedModel.answer,
            keptCopy: caches?.appendingPathComponent("TextPrediction/llama_n_embd_32_n_layer_1_n_head_4_n_inner_64_static_16_iOS18_last_kv_cache_prefill_4/0431d32bc6ea550c.mlmodelc")
        )
    }
}

/// What the model adds to the app's memory. The README says how to use it.
public enum MemoryCheck {
    /// Two lines of CSV. Call it first in a new launch, since the kernel keeps one peak for a process.
    public static func run() -> String {
        guard let before = Footprint()?.now else { return "The memory could not be read." }
        func peak() -> String {
            Footprint().map { String(format: "%.1f", Double($0.peak - before) / 1_048_576) } ?? ""
        }
        let header = "\(Footprint.columns),load_peak_mb,predict_peak_mb"
        do {
            let predictor = try Predictor()
            try predictor.load()
            let loading = peak()
            for length in [1, predictor.layout.longest] {
                _ = try predictor.logits(after: (0..<length).map { Int32($0 % 2) })
            }
            if let fallback = predictor.fallbacks.first { return fallback }
            let cells = ["llama 32w 1l 4h 64i n_kv_head=2 vocab_size=130 n_positions=16 seed=3 initializer_range=0.2,static 16,16,coreml,iOS18,fp16,last,True,4,unset,own,CPU_ONLY", Footprint.quoted(Footprint.device), loading, peak()]
            return "\(header)\n\(cells.joined(separator: ","))"
        } catch {
            return "Core ML failed: \(error.localizedDescription)"
        }
    }
}
