#if SWIFT_TRANSFORMERS
import Tokenizers

/// The exported tokenizer, as Hugging Face's swift-transformers reads it. Nothing is downloaded.
public struct TransformersTokenizer: TextTokenizer {
    private let tokenizer: any Tokenizer

    public init() async throws {
        // Strictly, it would refuse the names of classes that it does not know.
        let folder = try TextPredictor.tokenizerFolder()
        tokenizer = try await AutoTokenizer.from(modelFolder: folder, strict: false)
    }

    public func encode(_ text: String) -> [Int32] {
        tokenizer.encode(text: text, addSpecialTokens: false).map(Int32.init)
    }

    public func decode(_ ids: [Int32]) -> String {
        tokenizer.decode(tokens: ids.map(Int.init), skipSpecialTokens: false)
    }
}
#endif
