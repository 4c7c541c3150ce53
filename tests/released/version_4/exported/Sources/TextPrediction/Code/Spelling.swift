// Capitals and accents, as people type them or leave them out. It is the twin of gptlab's `keyboard/spelling.py`.

import Foundation

/// How a word is written in a phrase.
enum LetterCase: UInt8 {
    case usual, lower, capital
}

struct Alphabet {
    /// Unicode does not split these into letters and a mark, so a stroke stands for what is left out.
    private static let stroked: [Unicode.Scalar: String] = [
        "ł": "l\u{335}", "ø": "o\u{335}", "đ": "d\u{335}", "ß": "ss\u{335}", "œ": "oe",
    ]
    private static let joiners: Set<Unicode.Scalar> = ["'", "-", "·", "\u{200C}", "\u{200D}"]

    /// Whether i and its dotless twin each have a capital of their own.
    let isTurkic: Bool

    func lower(_ word: String) -> String {
        word.replacing(scalars: isTurkic ? ["I": "ı", "İ": "i"] : ["İ": "i"]).lowercased()
    }

    func upper(_ word: String) -> String {
        word.replacing(scalars: isTurkic ? ["i": "İ"] : [:]).uppercased()
    }

    /// A word with capitals of its own, such as "iPhone", keeps them.
    func capitalised(_ word: String) -> String {
        guard word.isExactly(lower(word)) else { return word }
        return upper(String(word.unicodeScalars.prefix(1))) + String(word.unicodeScalars.dropFirst())
    }

    /// The form in which a lexicon counts a word.
    func symbol(_ word: String) -> String { folded(lower(word)) }

    /// The form in which a lexicon finds a word: "dont" for "Don't", and "cafe" for "café".
    func bare(_ word: String) -> [UInt8] {
        Array(String(marked(word).filter { !mayBeLeftOut($0) }).utf8)
    }

    private func mayBeLeftOut(_ scalar: Unicode.Scalar) -> Bool {
        (0x300...0x36F).contains(scalar.value) || Alphabet.joiners.contains(scalar)
    }

    /// Whether the word has each accent and apostrophe that was typed, in the same place.
    func has(marksOf typed: String, _ word: String) -> Bool {
        var missing = marked(typed)[...]
        for letter in marked(word) {
            if letter == missing.first { missing = missing.dropFirst() } else if !mayBeLeftOut(letter) { break }
        }
        return missing.isEmpty
    }

    private func marked(_ word: String) -> String.UnicodeScalarView {
        symbol(word).replacing(scalars: Alphabet.stroked).decomposedStringWithCanonicalMapping.unicodeScalars
    }

    /// The word in its phrase's case. Capitals that were typed stay.
    func written(_ word: String, in letterCase: LetterCase, typed: String, opensSentence: Bool) -> String {
        let initial = String(typed.unicodeScalars.prefix(1))
        let rest = String(typed.unicodeScalars.dropFirst())
        if typed.isExactly(upper(typed)) && !rest.isExactly(lower(rest)) { return upper(word) }
        let cased = letterCase == .usual ? word : lower(word)
        let isCapital = typed.isEmpty ? opensSentence : !initial.isExactly(lower(initial))
        return isCapital || letterCase == .capital ? capitalised(cased) : cased
    }
}
