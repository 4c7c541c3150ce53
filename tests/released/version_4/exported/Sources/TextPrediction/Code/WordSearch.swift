// The twin of gptlab's `next_words`, step for step.

import Foundation

private let space = UInt8(ascii: " ")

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
    private let blocking: Blocking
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
        blocking = try Blocking(tables)
        let url = folder.appendingPathComponent("lexicon.safetensors")
        lexicon = FileManager.default.fileExists(atPath: url.path) ? try Lexicon(url) : nil
    }

    /// The first distinct words that are not blocked. A compound's last part is tried alone too.
    func next(
        at cursor: Cursor, count asked: Int, layout: PackageLayout, logits: ([Int32]) throws -> [Float]
    ) throws -> [String] {
        guard !cursor.isInAddress else { return [] }
        let count = min(asked, WordSearch.mostWords)
        let lookAhead = min(WordSearch.mostTokens, layout.longest / 2)
        var found: [String] = []

        func read(_ text: String) {
            guard Array(text.utf8) != before else { return }
            let ids = tokenizer.encodePlain(text).filter { $0 < layout.vocabSize }
            context = window(ExportedText.lead, ids, room: layout.longest - lookAhead)
            (first, followers, before) = (nil, [:], Array(text.utf8))
        }

        func chances(after tokens: [Int32]) throws -> Chances {
            try Task.checkCancellation()
            if tokens.isEmpty, let known = first { return known }
            let found = Chances(try logits(context + tokens))
            if tokens.isEmpty { first = found }
            return found
        }

        func offer(_ word: String) {
            let isNew = !found.contains { folded($0).isExactly(folded(word)) }
            if isNew && !blocking.blocks(word) { found.append(word) }
        }

        /// Gives `take` the words that start as typed, the likeliest first, until enough are found.
        func search(at cursor: Cursor, take: (String) -> Void) throws {
            // Without a lexicon, the search knows no compounds, only their parts.
            guard found.count < count, lexicon != nil || cursor.head.isEmpty else { return }
            read(cursor.before)
            if let lexicon = lexicon {
                let words = lexicon.candidates(at: cursor, nextTokens: try chances(after: []))
                while found.count < count, let word = words.next() { take(word) }
                return
            }
            var drafts = [Draft()]
            var stepsLeft = lookAhead + WordSearch.stepsPerWord * count
            while found.count < count {
                guard let best = drafts.indices.min(by: { drafts[$0].cost < drafts[$1].cost }) else { break }
                let draft = drafts.remove(at: best)
                if draft.isWhole {
                    if let word = asWord(draft.letters), word.utf8.starts(with: cursor.typed.utf8) { take(word) }
                } else if draft.tokens.count <= lookAhead && stepsLeft > 0 {
                    stepsLeft -= 1
                    let key = draft.tokens + [Int32(count)]
                    // What follows a draft that covers all that is typed is the same at the next key.
                    let isLasting = !draft.tokens.isEmpty && draft.letters.count >= cursor.typed.utf8.count
                    let known = isLasting ? followers[key] : nil
                    let following = try known ?? successors(of: draft, chances(after: draft.tokens), cursor, count)
                    if isLasting { followers[key] = following }
                    drafts += following
                }
            }
        }

        try search(at: cursor, take: offer)
        if !cursor.head.isEmpty {
            try search(at: cursor.afterHead) { if cursor.canFollowHead($0) { offer(cursor.head + $0) } }
        }
        return found
    }

    /// With no prefix, these are the pieces that continue a word. A space sorts before them.
    private func places(startingWith prefix: [UInt8]) -> Range<Int> {
        guard prefix.isEmpty else { return pieces.places(startingWith: prefix) }
        return pieces.places(startingWith: [space]).upperBound..<pieces.values.count
    }

    private func successors(of draft: Draft, _ chances: Chances, _ cursor: Cursor, _ count: Int) -> [Draft] {
        let missing = Array(cursor.typed.utf8.dropFirst(draft.letters.count))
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
    var scalars = straightened(String(decoding: letters, as: UTF8.self)).unicodeScalars
    while scalars.last == "'" { scalars.removeLast() }
    return Pattern.wholeWord.isFound(in: String(scalars)) ? String(scalars) : nil
}
