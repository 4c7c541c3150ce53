import Foundation

/// The model's own BPE, byte-level or SentencePiece, over tables that were written at export.
public struct MappedTokenizer: TextTokenizer, @unchecked Sendable {
    /// The parts of `tokenizer.json` that are small.
    private struct Rules: Decodable {
        struct Model: Decodable {
            let unkToken: String?
            let fuseUnk: Bool
            let byteFallback: Bool
            /// Whether a word that is in the vocabulary is taken as it is.
            let ignoreMerges: Bool
        }

        let normalizer: [TextStep]
        let preTokenizer: [TextStep]
        let decoder: [TextStep]
        let model: Model
    }

    /// The merges are sorted by `pair`, which is the two tokens as one number.
    private struct Merge {
        let pair: Int64
        let rank: Int64
        let result: Int64
    }

    private let rules: Rules
    private let vocabulary: StringTable
    /// Each token's name, by id.
    private let names: StringTable
    /// The added tokens that are looked for in the raw text, and those once it is normalized.
    private let raw: StringTable
    private let normalized: StringTable
    private let controls: UnsafeBufferPointer<Int32>
    private let merges: UnsafeBufferPointer<Merge>

    /// Throws if the model's tokenizer is of another kind. The folder's README says so.
    public init(folder: URL? = nil) throws {
        let place = try folder ?? TextPredictor.tokenizerFolder()
        let tables = try MappedTables(place.appendingPathComponent("bpe.safetensors"))
        let json: UnsafeBufferPointer<UInt8> = try tables.array("rules")
        let decoder = JSONDecoder()
        decoder.keyDecodingStrategy = .convertFromSnakeCase
        rules = try decoder.decode(Rules.self, from: Data(json))
        vocabulary = try StringTable("vocabulary", in: tables)
        names = try StringTable("names", in: tables)
        raw = try StringTable("raw", in: tables)
        normalized = try StringTable("normalized", in: tables)
        controls = try tables.array("controls")
        merges = try tables.array("merges")
    }

    public func encode(_ text: String) -> [Int32] {
        encode(text, isPlain: false)
    }

    public func encodePlain(_ text: String) -> [Int32] {
        encode(text, isPlain: true)
    }

    public func decode(_ ids: [Int32]) -> String {
        let known = ids.map(Int.init).filter(names.values.indices.contains)
        var bytes = known.flatMap { spelling(of: String(decoding: names[$0], as: UTF8.self)) }
        if bytes.first == UInt8(ascii: " ") && rules.decoder.contains(where: \.stripsFirstSpace) {
            bytes.removeFirst()
        }
        return String(decoding: bytes, as: UTF8.self)
    }

    /// The bytes that a token's name stands for. An added token stands for its name.
    private func spelling(of name: String) -> [UInt8] {
        if rules.preTokenizer.contains(where: { $0.type == "ByteLevel" }) {
            let bytes = name.unicodeScalars.compactMap { ByteAlphabet.bytes[$0] }
            return bytes.count == name.unicodeScalars.count ? bytes : Array(name.utf8)
        }
        if name.utf8.count == 6, name.hasPrefix("<0x"), let byte = UInt8(name.dropFirst(3).prefix(2), radix: 16) {
            return [byte]
        }
        return name.unicodeScalars.flatMap { Array(($0 == "▁" ? " " : $0).utf8) }
    }

    // MARK: From text to words

    private enum Segment {
        case text(String)
        case token(Int32)
    }

    private func encode(_ text: String, isPlain: Bool) -> [Int32] {
        let segments = split(text, around: raw, isPlain: isPlain).flatMap { segment -> [Segment] in
            guard case .text(let part) = segment else { return [segment] }
            let normal = rules.normalizer.apply(to: part, isFirst: false).joined()
            return split(normal, around: normalized, isPlain: isPlain)
        }
        return segments.enumerated().flatMap { place, segment -> [Int32] in
            switch segment {
            case .token(let token):
                return [token]
            case .text(let part):
                return rules.preTokenizer.apply(to: part, isFirst: place == 0).flatMap(tokens)
            }
        }
    }

    /// The added tokens in a text, and what lies between them. The longest at a place wins.
    private func split(_ text: String, around added: StringTable, isPlain: Bool) -> [Segment] {
        let bytes = Array(text.utf8)
        var segments: [Segment] = []
        var start = 0
        var at = 0
        func closeText() {
            guard start < at else { return }
            segments.append(.text(String(decoding: bytes[start..<at], as: UTF8.self)))
        }
        while at < bytes.count {
            guard let place = added.longestPrefix(of: bytes[at...]) else {
                at += 1
                continue
            }
            let end = at + added[place].count
            if !(isPlain && controls.contains(added.values[place])) {
                closeText()
                segments.append(.token(added.values[place]))
                start = end
            }
            at = end
        }
        closeText()
        return segments
    }

    // MARK: From a word to tokens

    private func token(named name: some Collection<UInt8>) -> Int32? {
        vocabulary.place(of: name).map { vocabulary.values[$0] }
    }

    private func tokens(of word: String) -> [Int32] {
        if rules.model.ignoreMerges, let whole = token(named: word.utf8) { return [whole] }
        var ids: [Int32] = []
        for scalar in word.unicodeScalars {
            if let known = token(named: scalar.utf8) {
                ids.append(known)
                continue
            }
            let bytes = scalar.utf8.compactMap { token(named: String(format: "<0x%02X>", $0).utf8) }
            if rules.model.byteFallback && bytes.count == scalar.utf8.count {
                ids += bytes
            } else if let unknown = rules.model.unkToken.flatMap({ token(named: $0.utf8) }) {
                if !(rules.model.fuseUnk && ids.last == unknown) { ids.append(unknown) }
            }
        }
        return merged(ids)
    }

    private func merge(_ left: Int32, _ right: Int32) -> Merge? {
        let pair = Int64(left) << 32 | Int64(right)
        let place = firstPlace(in: merges.indices) { merges[$0].pair >= pair }
        return place < merges.count && merges[place].pair == pair ? merges[place] : nil
    }

    /// Makes the merge of the lowest rank, the leftmost first, until there is none.
    ///
    /// SentencePiece takes a whole text for one word, so a heap keeps this from being quadratic.
    private func merged(_ symbols: [Int32]) -> [Int32] {
        var ids = symbols
        var next = symbols.indices.map { $0 + 1 }
        var previous = symbols.indices.map { $0 - 1 }
        var queue = MinHeap()
        func mergeStarting(at left: Int) -> Merge? {
            left >= 0 && ids[left] >= 0 && next[left] < ids.count ? merge(ids[left], ids[next[left]]) : nil
        }
        func offer(_ left: Int) {
            if let merge = mergeStarting(at: left) { queue.push(Int(merge.rank) << 32 | left) }
        }
        symbols.indices.forEach(offer)
        while let entry = queue.pop() {
            let left = entry & 0xFFFF_FFFF
            // An entry is stale if either of its tokens has since been merged.
            guard let merge = mergeStarting(at: left), merge.rank == entry >> 32 else { continue }
            let right = next[left]
            ids[left] = Int32(merge.result)
            ids[right] = -1
            next[left] = next[right]
            if next[left] < ids.count { previous[next[left]] = left }
            offer(previous[left])
            offer(left)
        }
        return ids.filter { $0 >= 0 }
    }
}

private struct MinHeap {
    private var items: [Int] = []

    mutating func push(_ item: Int) {
        var child = items.count
        items.append(item)
        while child > 0 && items[(child - 1) / 2] > items[child] {
            items.swapAt(child, (child - 1) / 2)
            child = (child - 1) / 2
        }
    }

    mutating func pop() -> Int? {
        guard !items.isEmpty else { return nil }
        items.swapAt(0, items.count - 1)
        let least = items.removeLast()
        var parent = 0
        while true {
            var child = 2 * parent + 1
            if child + 1 < items.count && items[child + 1] < items[child] { child += 1 }
            guard child < items.count && items[child] < items[parent] else { return least }
            items.swapAt(child, parent)
            parent = child
        }
    }
}
