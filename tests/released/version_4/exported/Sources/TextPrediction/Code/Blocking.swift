// The words that are never suggested. It is the twin of gptlab's `text/blocking.py`.

import Foundation

/// The app has no list to read: it has the length and the checksum of each piece between an entry's stars.
struct Blocking {
    private struct Piece {
        let length: Int
        let checksum: UInt32

        func isIn(_ word: [UInt8], at start: Int) -> Bool {
            start >= 0 && start + length <= word.count && crc32(word[start..<start + length]) == checksum
        }
    }

    private let entries: [[Piece]]

    init(_ tables: MappedTables) throws {
        let table = try StringTable("blocked", in: tables)
        entries = table.values.indices.map { place in
            let numbers = Array(table[place]).withUnsafeBytes { Array($0.bindMemory(to: UInt32.self)) }
            return stride(from: 0, to: numbers.count, by: 2).map { Piece(length: Int(numbers[$0]), checksum: numbers[$0 + 1]) }
        }
    }

    /// A compound is blocked if any of its parts is. So is every word with a digit.
    func blocks(_ word: String) -> Bool {
        if Pattern.digit.isFound(in: word) { return true }
        let whole = folded(word)
        return ([whole] + Pattern.betweenParts.split(whole)).contains { part in
            let bytes = Array(part.utf8)
            return entries.contains { matches($0, bytes) }
        }
    }

    /// The first piece starts the word, the last ends it, and the others lie between them in order.
    private func matches(_ pieces: [Piece], _ word: [UInt8]) -> Bool {
        guard let first = pieces.first, let last = pieces.last, first.isIn(word, at: 0) else { return false }
        if pieces.count == 1 { return first.length == word.count }
        var done = first.length
        for piece in pieces.dropFirst().dropLast() {
            guard let start = (done...word.count).first(where: { piece.isIn(word, at: $0) }) else { return false }
            done = start + piece.length
        }
        return done + last.length <= word.count && last.isIn(word, at: word.count - last.length)
    }
}

private func crc32(_ bytes: ArraySlice<UInt8>) -> UInt32 {
    var sum = UInt32.max
    for byte in bytes {
        sum ^= UInt32(byte)
        for _ in 0..<8 { sum = sum >> 1 ^ (sum & 1) * 0xEDB8_8320 }
    }
    return ~sum
}
