import CoreML
import Foundation

/// Any tokenizer that gives the ids of the model's own `tokenizer.json`.
public protocol TextTokenizer: Sendable {
    /// Adds no start or end token.
    func encode(_ text: String) -> [Int32]
    /// As `encode`, but the text of a control token does not act as that token.
    func encodePlain(_ text: String) -> [Int32]
    func decode(_ ids: [Int32]) -> String
}

extension TextTokenizer {
    /// A tokenizer that cannot spell control tokens out leaves them out.
    public func encodePlain(_ text: String) -> [Int32] {
        encode(text).filter { !ExportedText.controlTokens.contains($0) }
    }
}

/// A word to offer, and how to put it in the text.
public struct Suggestion: Sendable, Equatable {
    public let word: String
    /// The typed characters just before the cursor that the word takes the place of.
    public let replaces: String
    /// What to insert once those are deleted: the word, a space after it, and one before it if that is missing.
    public let insertion: String
}

/// From text to text. As an actor, it loads and runs the model off the main thread.
public actor TextPredictor {
    /// The tokens at which the model ends a text or a turn.
    public static var endTokens: Set<Int32> { Set(ExportedText.endTokens) }
    /// The tokenizer's own among `endTokens`.
    public static var endToken: Int32? { ExportedText.endTokens.first }

    /// The exported `tokenizer.json` and its companions.
    public static func tokenizerFolder() throws -> URL {
        guard let url = ExportedModel.bundle.url(forResource: "Tokenizer", withExtension: nil) else {
            throw CocoaError(.fileNoSuchFile)
        }
        return url
    }

    private let tokenizer: TextTokenizer
    private let predictor: Predictor
    private var search: WordSearch?

    /// Returns at once: the model is not loaded until it is used.
    public init(
        tokenizer: TextTokenizer? = nil, computeUnits: MLComputeUnits = Predictor.defaultComputeUnits
    ) throws {
        self.tokenizer = try tokenizer ?? MappedTokenizer()
        predictor = try Predictor(computeUnits: computeUnits)
    }

    /// What Core ML refused or got wrong, and what is used in its place.
    public var fallbacks: [String] { predictor.fallbacks }

    /// Loads every function now, so that the first key does not wait.
    public func load() throws {
        try predictor.load()
    }

    /// Gives back the model's memory. The next call loads it again.
    public func unload() {
        predictor.unload()
        search = nil
    }

    /// Up to `count` distinct whole words, the likeliest first. A half-typed word is completed.
    public func nextWords(after text: String, count: Int = 3) throws -> [String] {
        try suggestions(after: text, count: count).map(\.word)
    }

    /// As `nextWords`, with what each word replaces. `text` is all that lies before the cursor.
    public func suggestions(after text: String, count: Int = 3) throws -> [Suggestion] {
        let words = try search ?? WordSearch(folder: TextPredictor.tokenizerFolder(), tokenizer: tokenizer)
        search = words
        let cursor = Cursor(ending(of: text, forTokens: predictor.layout.longest))
        let typed = String(text.unicodeScalars.suffix(cursor.typed.unicodeScalars.count))
        return try words.next(at: cursor, count: count, layout: predictor.layout, logits: predictor.logits).map {
            Suggestion(word: $0, replaces: typed, insertion: "\(cursor.gap)\($0) ")
        }
    }

    /// The text that follows, a piece at a time. Leave the loop or cancel its task to stop.
    ///
    /// A `temperature` of 0 takes the likeliest token. Otherwise `topK` keeps so many of the
    /// likeliest, and `topP` keeps the fewest of those that have this much probability. It stops at
    /// any of the model's `endTokens`, unless it is given another `endToken` or other `endTokens`.
    public nonisolated func generate(
        after text: String, maxTokens: Int = 32, temperature: Float = 0, topK: Int? = nil,
        topP: Float? = nil, endToken: Int32? = TextPredictor.endToken, endTokens: Set<Int32>? = nil
    ) -> AsyncThrowingStream<String, Error> {
        let given = Set(endToken.map { [$0] } ?? [])
        let ends = endTokens ?? (endToken == TextPredictor.endToken ? TextPredictor.endTokens : given)
        let sampling = Sampling(temperature: temperature, topK: topK, topP: topP)
        return stream(Generation(.text(text), maxTokens: maxTokens, sampling: sampling, endTokens: ends))
    }

    /// The answer to a chat. It throws unless the messages and `maxTokens` fit the context together.
    public nonisolated func generate(
        after messages: [ChatMessage], maxTokens: Int = 32, temperature: Float = 0, topK: Int? = nil,
        topP: Float? = nil, endTokens: Set<Int32> = TextPredictor.endTokens
    ) -> AsyncThrowingStream<String, Error> {
        let sampling = Sampling(temperature: temperature, topK: topK, topP: topP)
        return stream(Generation(.chat(messages), maxTokens: maxTokens, sampling: sampling, endTokens: endTokens))
    }

    private nonisolated func stream(_ generation: Generation) -> AsyncThrowingStream<String, Error> {
        AsyncThrowingStream { try await self.nextPiece(of: generation) }
    }

    private func nextPiece(of generation: Generation) throws -> String? {
        try generation.nextPiece(tokenizer, predictor)
    }
}

/// `lead`, then the end of `ids`, in at most `room` tokens.
func window(_ lead: [Int32], _ ids: [Int32], room: Int) -> [Int32] {
    let kept = Array(lead.prefix(ids.isEmpty ? room : room - 1))
    return kept + ids.dropFirst(windowStart(ids.count, room: room - kept.count))
}

/// As much of the end of a text as `count` tokens could hold.
func ending(of text: String, forTokens count: Int) -> String {
    let bytesPerToken = 16
    let bytes = text.utf8.dropFirst(windowStart(text.utf8.count, room: bytesPerToken * count))
    return String(decoding: bytes.drop(while: UTF8.isContinuation), as: UTF8.self)
}

/// The start jumps by half the room at a time, so the cache serves every token in between.
private func windowStart(_ length: Int, room: Int) -> Int {
    let step = max(1, room / 2)
    return (max(0, length - room) + step - 1) / step * step
}
