import Foundation

/// Samples this process's footprint on a thread of its own. Each row is written at once, so a
/// memory kill loses nothing.
final class Recorder: @unchecked Sendable {
    static let header = "\(Footprint.columns),launch,phase,time_ms,footprint_bytes,error"

    private let file: FileHandle
    private let prefix: String
    private let start = DispatchTime.now().uptimeNanoseconds
    private let lock = NSLock()
    private var phase = "compile"
    private var peak = Footprint()?.peak ?? 0

    init(url: URL, label: String) throws {
        if !FileManager.default.fileExists(atPath: url.path) {
            try Data("\(Recorder.header)\n".utf8).write(to: url)
        }
        file = try FileHandle(forWritingTo: url)
        try file.seekToEnd()
        prefix = "\(label),\(Footprint.quoted(Footprint.device)),\(UUID().uuidString.prefix(8))"
        let sampler = Thread { [self] in
            while autoreleasepool(invoking: { self.sample() }) { usleep(2000) }
        }
        sampler.qualityOfService = .userInteractive
        sampler.start()
    }

    /// Ends one phase and begins the next, with a sample in each. The last is "done".
    func enter(_ next: String, error: String = "") {
        lock.lock()
        defer { lock.unlock() }
        write(error: "")
        phase = next
        write(error: error)
    }

    private func sample() -> Bool {
        lock.lock()
        defer { lock.unlock() }
        if phase == "done" { return false }
        write(error: "")
        return true
    }

    /// If the kernel's peak has risen since the last sample, that is the sample.
    private func write(error: String) {
        guard let footprint = Footprint() else { return }
        let bytes = footprint.peak > peak ? footprint.peak : footprint.now
        peak = footprint.peak
        let ms = Double((DispatchTime.now().uptimeNanoseconds - start) / 10_000) / 100
        let row = "\(prefix),\(phase),\(ms),\(bytes),\(Footprint.quoted(error))\n"
        try? file.write(contentsOf: Data(row.utf8))
    }
}
