// The twin of gptlab's `keyboard/table.py`, over tables that are mapped from their file.

import Foundation

/// Which words follow which. A symbol's number is its place among the sorted symbols, plus one.
struct Lexicon {
    private static let bits: Int64 = 21
    private static let forms = 4
    private static let contextCharacters = 100
    private static let sentenceEnds = ["\n", ".", "?", "!"]

    /// Each symbol without its capitals, accents and apostrophes, sorted.
    private let bare: StringTable
    private let spellings: StringTable
    private let unigrams: UnsafeBufferPointer<Float>
    /// The bigrams and trigrams, sorted, each as the numbers of its symbols.
    private let keys: UnsafeBufferPointer<Int64>
    private let chances: UnsafeBufferPointer<Float>
    private let cases: UnsafeBufferPointer<UInt8>
    /// For each form of each word: its first token, and its share of that token's words.
    private let tokens: UnsafeBufferPointer<Int32>
    private let shares: UnsafeBufferPointer<Float>
    private let capitalises: Bool
    private let alphabet: Alphabet

    init(_ url: URL) throws {
        let tables = try MappedTables(url)
        bare = try StringTable("bare", in: tables)
        spellings = try StringTable("spellings", in: tables)
        unigrams = try tables.array("unigrams")
        keys = try tables.array("keys")
        chances = try tables.array("chances")
        tokens = try tables.array("tokens")
        shares = try tables.array("shares")
        cases = try tables.array("cases")
        let switches: UnsafeBufferPointer<UInt8> = try tables.array("switches")
        capitalises = switches[0] != 0
        alphabet = Alphabet(isTurkic: switches[1] != 0)
    }

    /// The words that start as typed, the likeliest first.
    func candidates(at cursor: Cursor, nextTokens: Chances) -> AnyIterator<String> {
        let places = bare.places(startingWith: alphabet.bare(cursor.typed))
        let context = lastSymbols(of: cursor.before)
        var scores = places.map { Double(unigrams[$0]) }
        var letterCases = [UInt8](repeating: LetterCase.usual.rawValue, count: places.count)
        for key in keysOf(context) {
            let first = firstPlace(in: keys.indices) { keys[$0] >> Lexicon.bits >= key }
            let followers = first..<firstPlace(in: keys.indices) { keys[$0] >> Lexicon.bits > key }
            // What the phrases leave goes to the shorter context.
            let rest = 1 - followers.reduce(0) { $0 + Double(chances[$1]) }
            for index in scores.indices { scores[index] *= rest }
            for follower in followers {
                let place = Int(keys[follower] - key << Lexicon.bits) - 1
                guard places.contains(place) else { continue }
                scores[place - places.lowerBound] += Double(chances[follower])
                letterCases[place - places.lowerBound] = cases[follower]
            }
        }
        for form in 0..<(cursor.isAfterSpace ? Lexicon.forms / 2 : Lexicon.forms) {
            for (index, place) in places.enumerated() {
                let cell = place * Lexicon.forms + form
                scores[index] += nextTokens[tokens[cell]] * Double(shares[cell])
            }
        }
        let opensSentence = capitalises && Lexicon.sentenceEnds.contains(context.last!)
        var spare: [String] = []  // what is typed already saves no key, so it comes last
        return AnyIterator {
            while let best = likeliest(1, of: scores.indices, by: { scores[$0] }).first, scores[best] > 0 {
                let spelling = spelling(at: places.lowerBound + best)
                let letterCase = LetterCase(rawValue: letterCases[best]) ?? .usual
                let word = alphabet.written(spelling, in: letterCase, typed: cursor.typed, opensSentence: opensSentence)
                scores[best] = 0
                if word.isExactly(cursor.typed) {
                    spare = [word]
                } else if alphabet.has(marksOf: cursor.typed, spelling) {
                    return word
                }
            }
            return spare.popLast()
        }
    }

    private func spelling(at place: Int) -> String {
        String(decoding: spellings[place], as: UTF8.self)
    }

    /// The last two symbols. A newline stands for the start of the text.
    private func lastSymbols(of text: String) -> [String] {
        let end = String(text.unicodeScalars.suffix(Lexicon.contextCharacters))
        return Array((["\n"] + Pattern.symbol.matches(in: end)).suffix(2))
    }

    /// The keys of the last symbol and of the last two, as far as they are known.
    private func keysOf(_ context: [String]) -> [Int64] {
        let numbers = context.map(number)
        guard let last = numbers.last! else { return [] }
        return [last] + numbers.dropLast().compactMap { $0.map { $0 << Lexicon.bits | last } }
    }

    /// Symbols may share a bare form, as "its" and "it's" do.
    private func number(of form: String) -> Int64? {
        let key = alphabet.bare(form)
        let symbol = alphabet.symbol(form)
        let alike = bare.places(startingWith: key).prefix { bare[$0].count == key.count }
        return alike.first { alphabet.symbol(spelling(at: $0)).isExactly(symbol) }.map { Int64($0 + 1) }
    }
}
