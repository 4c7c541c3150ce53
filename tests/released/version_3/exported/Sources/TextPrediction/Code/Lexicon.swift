// The twin of gptlab's `Lexicon`, over tables that are mapped from their file.

import Foundation

/// Which words follow which. A symbol's number is its place among the sorted symbols, plus one.
struct Lexicon {
    private static let bits: Int64 = 21
    private static let forms = 4
    private static let contextCharacters = 100
    /// A score below that of any word.
    private static let last = 1e-300
    private static let sentenceEnds = ["\n", ".", "?", "!"]

    private let symbol = try! NSRegularExpression(
        pattern: #"[\p{L}\p{Nd}](?:'*[\p{L}\p{Mn}\p{Mc}\p{Nd}])*|[^ \t]"#
    )
    private let symbols: StringTable
    private let spellings: StringTable
    private let unigrams: UnsafeBufferPointer<Float>
    /// The bigrams and trigrams, sorted, each as the numbers of its symbols.
    private let keys: UnsafeBufferPointer<Int64>
    private let chances: UnsafeBufferPointer<Float>
    /// For each form of each word: its first token, and its share of that token's words.
    private let tokens: UnsafeBufferPointer<Int32>
    private let shares: UnsafeBufferPointer<Float>
    private let capitalises: UnsafeBufferPointer<UInt8>

    init(_ url: URL) throws {
        let tables = try MappedTables(url)
        symbols = try StringTable("symbols", in: tables)
        spellings = try StringTable("spellings", in: tables)
        unigrams = try tables.array("unigrams")
        keys = try tables.array("keys")
        chances = try tables.array("chances")
        tokens = try tables.array("tokens")
        shares = try tables.array("shares")
        capitalises = try tables.array("capitalises")
    }

    /// The words that start as typed, the likeliest first.
    func candidates(at cursor: Cursor, nextTokens: Chances) -> AnyIterator<String> {
        let typed = String(decoding: cursor.typed, as: UTF8.self)
        let places = symbols.places(startingWith: Array(folded(typed).utf8))
        let context = lastSymbols(of: cursor.before)
        var scores = places.map { Double(unigrams[$0]) }
        for key in keysOf(context) {
            let first = firstPlace(in: keys.indices) { keys[$0] >> Lexicon.bits >= key }
            let followers = first..<firstPlace(in: keys.indices) { keys[$0] >> Lexicon.bits > key }
            // What the discounts left goes to the shorter context.
            let rest = 1 - followers.reduce(0) { $0 + Double(chances[$1]) }
            for index in scores.indices { scores[index] *= rest }
            for follower in followers {
                let place = Int(keys[follower] - key << Lexicon.bits) - 1
                if places.contains(place) { scores[place - places.lowerBound] += Double(chances[follower]) }
            }
        }
        for form in 0..<(cursor.isAfterSpace ? Lexicon.forms / 2 : Lexicon.forms) {
            for (index, place) in places.enumerated() {
                let cell = place * Lexicon.forms + form
                scores[index] += nextTokens[tokens[cell]] * Double(shares[cell])
            }
        }
        let opensSentence = capitalises[0] != 0 && Lexicon.sentenceEnds.contains(context.last!)
        return AnyIterator {
            while let best = likeliest(1, of: scores.indices, by: { scores[$0] }).first, scores[best] > 0 {
                let spelling = String(decoding: spellings[places.lowerBound + best], as: UTF8.self)
                let word = inCase(spelling, typed: typed, opensSentence: opensSentence)
                scores[best] = 0
                guard word.utf8.elementsEqual(cursor.typed), scores.contains(where: { $0 > 0 }) else { return word }
                scores[best] = Lexicon.last  // it saves no key, so it takes only a spare place
            }
            return nil
        }
    }

    /// The last two symbols. A newline stands for the start of the text.
    private func lastSymbols(of text: String) -> [String] {
        let end = NSString(string: String(text.unicodeScalars.suffix(Lexicon.contextCharacters)))
        let found = symbol.matches(in: end.substring(from: 0), range: NSRange(location: 0, length: end.length))
        return Array((["\n"] + found.suffix(2).map { end.substring(with: $0.range) }).suffix(2))
    }

    /// The keys of the last symbol and of the last two, as far as they are known.
    private func keysOf(_ context: [String]) -> [Int64] {
        let numbers = context.map { symbols.place(of: Array(folded($0).utf8)).map { Int64($0 + 1) } }
        guard let last = numbers.last! else { return [] }
        return [last] + numbers.dropLast().compactMap { $0.map { $0 << Lexicon.bits | last } }
    }
}

/// Capitals that were typed stay. "iPhone" and "London" keep their own.
private func inCase(_ word: String, typed: String, opensSentence: Bool) -> String {
    let rest = String(typed.unicodeScalars.dropFirst())
    if typed == typed.uppercased() && rest != rest.lowercased() { return word.uppercased() }
    let initial = String(typed.unicodeScalars.prefix(1))
    let wantsCapital = typed.isEmpty ? opensSentence : initial != initial.lowercased()
    guard wantsCapital && word == word.lowercased() else { return word }
    return String(word.unicodeScalars.prefix(1)).uppercased() + String(word.unicodeScalars.dropFirst())
}
