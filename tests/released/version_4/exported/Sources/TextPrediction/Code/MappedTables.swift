import Foundation

/// The arrays of a safetensors file. They are mapped, so they add nothing to the app's footprint.
final class MappedTables: @unchecked Sendable {
    private struct Entry: Decodable {
        let data_offsets: [Int]
    }

    private let file: UnsafeRawBufferPointer
    private let entries: [String: Entry]
    private let dataStart: Int

    init(_ url: URL) throws {
        let handle = try FileHandle(forReadingFrom: url)
        defer { try? handle.close() }
        let size = Int(try handle.seekToEnd())
        guard size > 8, let base = mmap(nil, size, PROT_READ, MAP_PRIVATE, handle.fileDescriptor, 0),
            base != MAP_FAILED
        else { throw CocoaError(.fileReadCorruptFile) }
        file = UnsafeRawBufferPointer(start: base, count: size)
        // The file starts with the length of a header, which says where each array lies after it.
        dataStart = 8 + min(Int(clamping: file.load(as: UInt64.self)), size - 8)
        entries = try JSONDecoder().decode([String: Entry].self, from: Data(file[8..<dataStart]))
        let end = entries.values.flatMap(\.data_offsets).max() ?? 0
        guard dataStart + end <= size else { throw CocoaError(.fileReadCorruptFile) }
    }

    deinit {
        munmap(UnsafeMutableRawPointer(mutating: file.baseAddress), file.count)
    }

    /// The array is valid for as long as this object lives.
    func array<Element>(_ name: String) throws -> UnsafeBufferPointer<Element> {
        guard let span = entries[name]?.data_offsets else { throw CocoaError(.fileReadCorruptFile) }
        let bytes = UnsafeRawBufferPointer(rebasing: file[dataStart + span[0]..<dataStart + span[1]])
        return bytes.bindMemory(to: Element.self)
    }
}

/// Strings of bytes, each with a number. Searching needs them sorted, as they are in most tables.
struct StringTable: @unchecked Sendable {
    let values: UnsafeBufferPointer<Int32>
    private let bytes: UnsafeBufferPointer<UInt8>
    private let starts: UnsafeBufferPointer<Int32>
    private let owner: MappedTables

    init(_ name: String, in tables: MappedTables) throws {
        values = try tables.array("\(name).values")
        bytes = try tables.array("\(name).bytes")
        starts = try tables.array("\(name).starts")
        owner = tables
    }

    subscript(place: Int) -> Slice<UnsafeBufferPointer<UInt8>> {
        bytes[Int(starts[place])..<Int(starts[place + 1])]
    }

    func places(startingWith prefix: some Collection<UInt8>) -> Range<Int> {
        let start = firstPlace(in: values.indices) { !self[$0].lexicographicallyPrecedes(prefix) }
        return start..<firstPlace(in: start..<values.count) { !self[$0].starts(with: prefix) }
    }

    func place(of key: some Collection<UInt8>) -> Int? {
        let place = firstPlace(in: values.indices) { !self[$0].lexicographicallyPrecedes(key) }
        return place < values.count && self[place].elementsEqual(key) ? place : nil
    }

    /// The place of the longest string that `text` starts with.
    func longestPrefix(of text: ArraySlice<UInt8>) -> Int? {
        var longest: Int?
        for length in stride(from: 1, through: text.count, by: 1) {
            guard let first = places(startingWith: text.prefix(length)).first else { break }
            if self[first].count == length { longest = first }
        }
        return longest
    }
}

/// A binary search for the place from which `isPast` holds, or else the range's end.
func firstPlace(in range: Range<Int>, where isPast: (Int) -> Bool) -> Int {
    var low = range.lowerBound
    var high = range.upperBound
    while low < high {
        let middle = (low + high) / 2
        if isPast(middle) { high = middle } else { low = middle + 1 }
    }
    return low
}
