import Foundation

/// One normalizer, pre-tokenizer or decoder of a `tokenizer.json`.
struct TextStep: Decodable {
    private struct Saved: Decodable {
        let type: String
        let pattern: [String: String]?
        let content: String?
        let prepend: String?
        let behavior: String?
        let invert: Bool?
        let individualDigits: Bool?
        let addPrefixSpace: Bool?
        let useRegex: Bool?
        let replacement: String?
        let prependScheme: String?
        let split: Bool?
    }

    private static let gpt2Words = #"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"#

    private let saved: Saved
    private let pattern: NSRegularExpression?

    var type: String { saved.type }

    var stripsFirstSpace: Bool {
        type == "Strip" || (type == "Metaspace" && saved.prependScheme != "never")
    }

    init(from decoder: Decoder) throws {
        saved = try Saved(from: decoder)
        let source: String?
        switch saved.type {
        case "ByteLevel": source = saved.useRegex == false ? nil : TextStep.gpt2Words
        case "Digits": source = saved.individualDigits == true ? #"\p{N}"# : #"\p{N}+"#
        case "Metaspace": source = saved.split == false ? nil : saved.replacement.map { "\($0)[^\($0)]*" }
        default: source = saved.pattern?["Regex"] ?? saved.pattern?["String"].map(NSRegularExpression.escapedPattern)
        }
        pattern = try source.map { try NSRegularExpression(pattern: $0) }
    }

    /// `isFirst` says whether `text` is the start of all that is being encoded.
    fileprivate func apply(to text: String, isFirst: Bool) -> [String] {
        switch type {
        case "NFC":
            return [text.precomposedStringWithCanonicalMapping]
        case "NFKC":
            return [text.precomposedStringWithCompatibilityMapping]
        case "Prepend":
            return [(saved.prepend ?? "") + text]
        case "Replace":
            return [parts(of: text).map { $0.isMatch ? saved.content ?? "" : $0.text }.joined()]
        case "ByteLevel":
            let words = parts(of: saved.addPrefixSpace == true ? starting(text, with: " ") : text)
            return words.map { String(String.UnicodeScalarView($0.text.utf8.map { ByteAlphabet.letters[Int($0)] })) }
        case "Metaspace":
            let mark = saved.replacement?.unicodeScalars.first ?? "▁"
            let marked = String(String.UnicodeScalarView(text.unicodeScalars.map { $0 == " " ? mark : $0 }))
            let isPrepended = saved.prependScheme == "always" || (saved.prependScheme == "first" && isFirst)
            return parts(of: isPrepended ? starting(marked, with: mark) : marked).map(\.text)
        default:
            return split(text)
        }
    }

    private func starting(_ text: String, with scalar: Unicode.Scalar) -> String {
        text.unicodeScalars.first == scalar ? text : String(scalar) + text
    }

    private func split(_ text: String) -> [String] {
        var pieces: [String] = []
        var followsText = false
        for part in parts(of: text) {
            let isSeparator = part.isMatch != (saved.invert == true)
            if isSeparator && saved.behavior == "Removed" { continue }
            if isSeparator && followsText && saved.behavior == "MergedWithPrevious" {
                pieces[pieces.count - 1] += part.text
            } else {
                pieces.append(part.text)
            }
            followsText = !isSeparator
        }
        return pieces
    }

    /// The pattern's matches, and what lies between them.
    private func parts(of text: String) -> [(text: String, isMatch: Bool)] {
        // Swift's own indices would not part a letter from its accent, as the pattern may.
        let units = Array(text.utf16)
        var parts: [(text: String, isMatch: Bool)] = []
        var done = 0
        func add(upTo end: Int, isMatch: Bool) {
            if end > done { parts.append((String(decoding: units[done..<end], as: UTF16.self), isMatch)) }
            done = end
        }
        for match in pattern?.matches(in: text, range: NSRange(0..<units.count)) ?? [] {
            add(upTo: match.range.lowerBound, isMatch: false)
            add(upTo: match.range.upperBound, isMatch: true)
        }
        add(upTo: units.count, isMatch: false)
        return parts
    }
}

extension Array where Element == TextStep {
    /// Each step in turn, on each piece that the steps before it have left.
    func apply(to text: String, isFirst: Bool) -> [String] {
        reduce([text]) { pieces, step in
            pieces.enumerated().flatMap { step.apply(to: $1, isFirst: isFirst && $0 == 0) }
        }
    }
}

/// Byte-level tokenizers spell a printable byte as itself, and the others with the letters from 256 on.
enum ByteAlphabet {
    static let letters: [Unicode.Scalar] = {
        let others = (0..<256).filter { $0 <= 32 || (127...160).contains($0) || $0 == 173 }
        return (0..<256).map { byte in Unicode.Scalar(others.firstIndex(of: byte).map { 256 + $0 } ?? byte)! }
    }()
    static let bytes = Dictionary(uniqueKeysWithValues: letters.enumerated().map { ($1, UInt8($0)) })
}
