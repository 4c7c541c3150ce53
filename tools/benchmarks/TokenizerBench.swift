// Loads the exported tokenizer and word search, types a text, and prints what that took as JSON.
// No model runs: the logits are made up. It is built with the exported Swift, and runs on Linux.

import Foundation

/// This process's anonymous resident memory, in MB.
func footprint() -> Double {
    let status = String(decoding: FileHandle(forReadingAtPath: "/proc/self/status")!.availableData, as: UTF8.self)
    let line = status.split(separator: "\n").first { $0.hasPrefix("RssAnon") }!
    return Double(line.filter(\.isNumber))! / 1024
}

let folder = URL(fileURLWithPath: CommandLine.arguments[1])
let size = Int(CommandLine.arguments[2])!
let layout = PackageLayout(
    lengths: [512], isRange: false, functions: [], takesPosition: true, isStateful: true, chunk: 32,
    givesLastRow: true, vocabSize: size
)
let text = "I don’t think that we should leave the café before the rain stops 😀, so let us wait."
let baseline = footprint()
var peak = baseline

let start = DispatchTime.now()
let tokenizer = try MappedTokenizer(folder: folder)
let search = try WordSearch(folder: folder, tokenizer: tokenizer)
_ = tokenizer.encode("Hello")
let loadMs = Double(DispatchTime.now().uptimeNanoseconds - start.uptimeNanoseconds) / 1e6

for end in text.indices {
    let typed = String(repeating: text, count: 20) + text[...end]
    let cursor = Cursor(ending(of: typed, forTokens: layout.longest))
    _ = try search.next(at: cursor, count: 3, layout: layout) { ids in
        let logits = (0..<size).map { Float(($0 &* 7919 &+ ids.count) % 1000) / 100 }
        peak = max(peak, footprint())
        return logits
    }
}
print(#"{"footprint, MB": \#(max(peak, footprint()) - baseline), "load, ms": \#(loadMs)}"#)
