// The twin of gptlab's `next_words`, step for step.

import Foundation

private let apostrophes: Set<Unicode.Scalar> = ["'", "’"]
private let space = UInt8(ascii: " ")

/// An apostrophe or a mark starts no word. Emoji end in marks.
private func onlyFollows(_ scalar: Unicode.Scalar) -> Bool {
    let category = scalar.properties.generalCategory
    return apostrophes.contains(scalar) || category == .nonspacingMark || category == .spacingMark
}

/// iOS types a curly apostrophe, where most of what a model has read has a straight one.
private func straightened(_ text: String) -> String.UnicodeScalarView {
    String.UnicodeScalarView(text.unicodeScalars.map { $0 == "’" ? "'" : $0 })
}

private func isInWord(_ scalar: Unicode.Scalar) -> Bool {
    switch scalar.properties.generalCategory {
    case .uppercaseLetter, .lowercaseLetter, .titlecaseLetter, .modifierLetter, .otherLetter,
        .nonspacingMark, .spacingMark, .decimalNumber:
        return true
    default:
        return apostrophes.contains(scalar)
    }
}

/// A text, split at the start of its last word.
struct Cursor {
    let before: String
    /// Whether a space came between. It belongs to the word's first token.
    let isAfterSpace: Bool
    let typed: [UInt8]

    init(_ text: String) {
        let scalars = straightened(text)
        let word = scalars.reversed().prefix(while: isInWord).reversed().drop(while: onlyFollows)
        let rest = scalars.dropLast(word.count)
        isAfterSpace = rest.last == " "
        before = String(rest.dropLast(isAfterSpace ? 1 : 0))
        typed = Array(String(String.UnicodeScalarView(word)).utf8)
    }
}

/// The form in which two spellings of one word are equal.
func folded(_ word: String) -> String {
    String(String.UnicodeScalarView(word.lowercased().unicodeScalars.map { $0 == "ς" ? "σ" : $0 }))
}

/// The model's probability of each token. It keeps the logits, which take half the memory of doubles.
struct Chances {
    let logits: [Float]
    private let highest: Double
    private var total = 1.0

    init(_ logits: [Float]) {
        self.logits = logits
        highest = Double(logits.max() ?? 0)
        total = logits.indices.reduce(0) { $0 + self[Int32($1)] }
    }

    subscript(token: Int32) -> Double { exp(Double(logits[Int(token)]) - highest) / total }
}

/// A best-first search over the tokens that agree with what is typed, or else over a lexicon's words.
/// It keeps what the model has said after one context, which serves while a word is typed.
final class WordSearch {
    private static let mostTokens = 8
    private static let spareTokens = 2
    private static let stepsPerWord = 3
    private static let plausible = 0.05
    private static let mostWords = 1000

    private struct Draft {
        /// Minus the log of its probability.
        var cost = 0.0
        var tokens: [Int32] = []
        var letters: [UInt8] = []
        var isWhole = false
    }

    private let tokenizer: TextTokenizer
    /// The tokens that can be a part of a word, sorted by their bytes.
    private let pieces: StringTable
    private let blocked: NSRegularExpression
    private let lexicon: Lexicon?
    /// Bytes, since Swift would take two spellings of an accent for one text.
    private var before: [UInt8]?
    private var context: [Int32] = []
    private var first: Chances?
    /// By a draft's tokens, and then the number of words that were asked for.
    private var followers: [[Int32]: [Draft]] = [:]

    init(folder: URL, tokenizer: TextTokenizer) throws {
        self.tokenizer = tokenizer
        let tables = try MappedTables(folder.appendingPathComponent("pieces.safetensors"))
        pieces = try StringTable("pieces", in: tables)
        let pattern: UnsafeBufferPointer<UInt8> = try tables.array("blocked")
        blocked = try NSRegularExpression(pattern: String(decoding: pattern, as: UTF8.self))
        let url = folder.appendingPathComponent("lexicon.safetensors")
        lexicon = FileManager.default.fileExists(atPath: url.path) ? try Lexicon(url) : nil
    }

    func next(
        after text: String, count asked: Int, layout: PackageLayout, logits: ([Int32]) throws -> [Float]
    ) throws -> [String] {
        let count = min(asked, WordSearch.mostWords)
        let cursor = Cursor(ending(of: text, forTokens: layout.longest))
        let lookAhead = min(WordSearch.mostTokens, layout.longest / 2)
        if Array(cursor.before.utf8) != before {
            let ids = tokenizer.encodePlain(cursor.before).filter { $0 < layout.vocabSize }
            context = window(ExportedText.lead, ids, room: layout.longest - lookAhead)
            (first, followers, before) = (nil, [:], Array(cursor.before.utf8))
        }

        func chances(after tokens: [Int32]) throws -> Chances {
            try Task.checkCancellation()
            if tokens.isEmpty, let known = first { return known }
            let found = Chances(try logits(context + tokens))
            if tokens.isEmpty { first = found }
            return found
        }

        var found: [String] = []
        func offer(_ word: String) {
            let key = folded(word)
            let isBlocked = blocked.firstMatch(in: key, range: NSRange(key.startIndex..., in: key)) != nil
            if !isBlocked && !found.contains(where: { folded($0).utf8.elementsEqual(key.utf8) }) { found.append(word) }
        }

        if let lexicon = lexicon {
            let words = lexicon.candidates(at: cursor, nextTokens: try chances(after: []))
            while found.count < count, let word = words.next() { offer(word) }
            return found
        }
        var drafts = [Draft()]
        var stepsLeft = lookAhead + WordSearch.stepsPerWord * count
        while found.count < count {
            guard let best = drafts.indices.min(by: { drafts[$0].cost < drafts[$1].cost }) else { break }
            let draft = drafts.remove(at: best)
            if draft.isWhole {
                if let word = asWord(draft.letters), word.utf8.starts(with: cursor.typed) { offer(word) }
            } else if draft.tokens.count <= lookAhead && stepsLeft > 0 {
                stepsLeft -= 1
                let key = draft.tokens + [Int32(count)]
                // What follows a draft that covers all that is typed is the same at the next key.
                let isLasting = !draft.tokens.isEmpty && draft.letters.count >= cursor.typed.count
                let known = isLasting ? followers[key] : nil
                let following = try known ?? successors(of: draft, chances(after: draft.tokens), cursor, count)
                if isLasting { followers[key] = following }
                drafts += following
            }
        }
        return found
    }

    /// With no prefix, these are the pieces that continue a word. A space sorts before them.
    private func places(startingWith prefix: [UInt8]) -> Range<Int> {
        guard prefix.isEmpty else { return pieces.places(startingWith: prefix) }
        return pieces.places(startingWith: [space]).upperBound..<pieces.values.count
    }

    private func successors(of draft: Draft, _ chances: Chances, _ cursor: Cursor, _ count: Int) -> [Draft] {
        let missing = Array(cursor.typed.dropFirst(draft.letters.count))
        let isFirst = draft.tokens.isEmpty
        // A word's first token starts with a space. If none was typed, it may also start without.
        let leads: [[UInt8]] = !isFirst ? [[]] : cursor.isAfterSpace ? [[space]] : [[space], []]
        let agreeing = leads.map { places(startingWith: $0 + missing) }.joined()
        func logit(at place: Int) -> Float { chances.logits[Int(pieces.values[place])] }
        var chosen = likeliest(count + WordSearch.spareTokens, of: agreeing, by: logit)
        // Of the tokens that cover only a part of what is typed, the longest stands for all.
        let parts = missing.indices.reversed().flatMap { end in leads.map { $0 + missing[..<end] } }
        if let longest = parts.lazy.compactMap({ self.pieces.place(of: $0) }).first { chosen.append(longest) }

        func cost(of chance: Double) -> Double { draft.cost - log(max(chance, 1e-300)) }

        var next = chosen.map { place in
            let letters = draft.letters + pieces[place].drop { $0 == space }
            let tokens = draft.tokens + [pieces.values[place]]
            return Draft(cost: cost(of: chances[pieces.values[place]]), tokens: tokens, letters: letters)
        }
        if isFirst || !missing.isEmpty { return next }
        // Any token that does not continue the word ends it.
        let ending = 1 - agreeing.reduce(0) { $0 + chances[pieces.values[$1]] }
        next.append(Draft(cost: cost(of: ending), letters: draft.letters, isWhole: true))
        let limit = next.map(\.cost).min()! - log(WordSearch.plausible)
        return next.filter { $0.cost <= limit }
    }
}

/// The word that the bytes spell, or `nil` for anything else, such as a quotation mark.
private func asWord(_ letters: [UInt8]) -> String? {
    var scalars = straightened(String(decoding: letters, as: UTF8.self))
    while scalars.last == "'" { scalars.removeLast() }
    guard let first = scalars.first, !onlyFollows(first), scalars.allSatisfy(isInWord) else { return nil }
    return String(scalars)
}
