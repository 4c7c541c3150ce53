// What is being typed: the word at the cursor. It is the twin of gptlab's `text/cursor.py`.

import Foundation

/// A regular expression that works on Unicode's scalars, as Python's does.
struct Pattern: @unchecked Sendable {
    private static let joiner = #"['\-·\u200C\u200D]"#
    private static let word = #"[\p{L}\p{Nd}](?:\#(joiner)?[\p{L}\p{Nd}\p{Mn}\p{Mc}])*"#
    /// The short words that French, Italian and Catalan join to the next, as in l'école.
    private static let elision = #"(?i:[cdjlmnst]|(?:jus|lors|puis)?qu|un|(?:a|da|de|ne|su|que)ll|quest)'"#

    static let wholeWord = Pattern(#"^\#(word)\z"#)
    static let digit = Pattern(#"\p{N}"#)
    static let typed = Pattern("\(word)\(joiner)?")
    static let symbol = Pattern(#"\#(word)|[^ \t]"#)
    static let head = Pattern("^(?:.*-)?(?:\(elision))?")
    static let afterElision = Pattern("^(?i)[aeiouyhàâäáèéêëíîïòóôöùúûüœ]")
    static let betweenParts = Pattern("-|'s$|^\(elision)")
    // These two are for a text with no spaces in it.
    static let address = Pattern(#"@|\\|^~?/|/.*/|[.:]\p{N}+/|(?i:www)\.|[\p{L}\p{N}]\.(?:\p{Ll}|\p{Lu}\p{Lu}|\p{L}+/)"#)
    static let wantsSpace = Pattern(#"[^\p{Ps}\p{Pi}\p{Pd}¿¡/"']["'\p{Pi}]*$"#)

    private let expression: NSRegularExpression

    private init(_ source: String) {
        expression = try! NSRegularExpression(pattern: source)
    }

    func matches(in text: String) -> [String] {
        let units = Array(text.utf16)
        return expression.matches(in: text, range: NSRange(0..<units.count)).map {
            String(decoding: units[$0.range.lowerBound..<$0.range.upperBound], as: UTF16.self)
        }
    }

    func isFound(in text: String) -> Bool { !matches(in: text).isEmpty }

    func split(_ word: String) -> [String] {
        let spaced = expression.stringByReplacingMatches(in: word, range: NSRange(0..<word.utf16.count), withTemplate: " ")
        return spaced.unicodeScalars.split(separator: " ").map(String.init)
    }
}

/// A text, split at the start of its last word.
struct Cursor {
    let before: String
    /// Whether a space came between. It belongs to the word's first token.
    let isAfterSpace: Bool
    let typed: String
    /// A space that must come before the word, as after a comma or a closing quote.
    var gap = ""
    var isInAddress = false

    /// The finished part of a compound: "well-" of "well-kn", or "l'" of "l'éc".
    var head: String { Pattern.head.matches(in: typed).first ?? "" }

    var afterHead: Cursor {
        let rest = String(typed.unicodeScalars.dropFirst(head.unicodeScalars.count))
        return Cursor(before: before + (isAfterSpace ? " " : "") + head, isAfterSpace: false, typed: rest)
    }

    func canFollowHead(_ word: String) -> Bool {
        head.unicodeScalars.last != "'" || Pattern.afterElision.isFound(in: word)
    }
}

extension Cursor {
    init(_ text: String) {
        let scalars = straightened(text).unicodeScalars
        let unspaced = String(scalars.suffix(scalars.reversed().prefix { !$0.properties.isWhitespace }.count))
        let last = Pattern.typed.matches(in: unspaced).last ?? ""
        typed = unspaced.utf8.reversed().starts(with: last.utf8.reversed()) ? last : ""
        gap = typed.isEmpty && Pattern.wantsSpace.isFound(in: unspaced) ? " " : ""
        let rest = (String(scalars.dropLast(typed.unicodeScalars.count)) + gap).unicodeScalars
        isAfterSpace = rest.last == " "
        before = String(rest.dropLast(isAfterSpace ? 1 : 0))
        isInAddress = Pattern.address.isFound(in: unspaced)
    }
}

/// iOS types a curly apostrophe, where most of what a model has read has a straight one.
func straightened(_ text: String) -> String {
    text.replacing(scalars: ["’": "'"])
}

/// The form in which a word's capitals make no difference.
func folded(_ word: String) -> String {
    word.replacing(scalars: ["İ": "i"]).lowercased().replacing(scalars: ["’": "'", "ς": "σ"])
}

extension String {
    func replacing(scalars table: [Unicode.Scalar: String]) -> String {
        var result = String.UnicodeScalarView()
        for scalar in unicodeScalars {
            if let other = table[scalar] { result += other.unicodeScalars } else { result.append(scalar) }
        }
        return String(result)
    }

    /// `==` would take two spellings of an accent for one text.
    func isExactly(_ other: String) -> Bool { utf8.elementsEqual(other.utf8) }
}
