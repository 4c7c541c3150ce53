import Bridge
import Foundation
import TextPrediction
import Tokenizers
import UIKit

struct Step: Decodable {
    let verb: String
    let text: String?
    let count: Int?
    let temperature: Float?
    let topK: Int?
    let topP: Float?
    let messages: [ChatMessage]?
    let texts: [String]?
    let endToken: Int32?
    let stopAfter: Int?
    let path: String?
    let layout: PackageLayout?
    let prompts: [[Int32]]?
}

struct OwnTokenizer: TextTokenizer {
    let inner: any Tokenizer

    func encode(_ text: String) -> [Int32] {
        inner.encode(text: text, addSpecialTokens: false).map(Int32.init)
    }

    func decode(_ ids: [Int32]) -> String {
        inner.decode(tokens: ids.map(Int.init), skipSpecialTokens: false)
    }
}

let model = try TextPredictor()

/// Called from the main thread, as a keyboard would.
@MainActor
func result(of step: Step) async throws -> Any {
    switch step.verb {
    case "words":
        return try await model.nextWords(after: step.text!, count: step.count ?? 3)
    case "type and tap":
        let keyboard = KeyboardViewController()
        keyboard.viewDidLoad()
        for key in step.text! { keyboard.type(String(key)) }
        let button = keyboard.view.subviews[0].subviews[0] as! UIButton
        while button.currentTitle == nil { try await Task.sleep(nanoseconds: 10_000_000) }
        button.sendActions(for: .touchUpInside)
        let text = keyboard.textDocumentProxy.documentContextBeforeInput!
        while button.currentTitle == nil { try await Task.sleep(nanoseconds: 10_000_000) }
        return text
    case "words with another tokenizer":
        let folder = try TextPredictor.tokenizerFolder()
        let tokenizer = OwnTokenizer(inner: try await AutoTokenizer.from(modelFolder: folder))
        return try await TextPredictor(tokenizer: tokenizer).nextWords(after: step.text!)
    case "encode":
        let tokenizer = try MappedTokenizer(folder: URL(fileURLWithPath: step.path!))
        return step.texts!.map { text in
            let ids = tokenizer.encode(text)
            return [ids.map(Int.init), tokenizer.encodePlain(text).map(Int.init), tokenizer.decode(ids).utf8.map(Int.init)]
        }
    case "chat":
        var answer = ""
        for try await piece in model.generate(after: step.messages!, maxTokens: step.count!) { answer += piece }
        return answer
    case "cancelled words":
        let task = Task { @MainActor in try await model.nextWords(after: step.text!) }
        task.cancel()
        return try await task.value
    case "generate":
        let stream = model.generate(
            after: step.text!, maxTokens: step.count!, temperature: step.temperature ?? 0,
            topK: step.topK, topP: step.topP, endToken: step.endToken ?? TextPredictor.endToken
        )
        let task = Task {
            var pieces: [String] = []
            for try await piece in stream {
                pieces.append(piece)
                if pieces.count == step.stopAfter { withUnsafeCurrentTask { $0?.cancel() } }
            }
            return pieces
        }
        return try await task.value
    case "logits":
        let other = try step.path.map { try Predictor(url: URL(fileURLWithPath: $0), layout: step.layout!) }
        let predictor = try other ?? Predictor()
        return try step.prompts!.map { try predictor.logits(after: $0).map(Double.init) }
    case "memory":
        return MemoryCheck.run()
    case "load":
        try await model.load()
        return true
    case "unload":
        await model.unload()
        return true
    case "fallbacks":
        return await model.fallbacks
    default:
        try await readme()
        return true
    }
}

let script = try Data(contentsOf: URL(fileURLWithPath: CommandLine.arguments[1]))
for step in try JSONDecoder().decode([Step].self, from: script) {
    do {
        try ask("finish_step", ["result": try await result(of: step)])
    } catch {
        try ask("finish_step", ["result": "threw \(error)"])
    }
}
