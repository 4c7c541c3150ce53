import Foundation

/// How the next token is picked. It is the twin of gptlab's `Sampling`.
struct Sampling: Sendable {
    let temperature: Float
    let topK: Int?
    let topP: Float?

    func pick(from logits: [Float]) -> Int32 {
        let best = likeliest(1, of: logits.indices) { logits[$0] }[0]
        guard temperature > 0 else { return Int32(best) }
        // The best logit goes first, so that no temperature is small enough to overflow.
        func score(_ token: Int32) -> Double {
            Double(logits[Int(token)] - logits[best]) / Double(temperature)
        }
        var tokens = Array(0..<Int32(logits.count))
        if let count = topK, count > 0, count < 1000 {
            tokens = likeliest(count, of: logits.indices) { logits[$0] }.map(Int32.init)
        } else if topK != nil || topP != nil {
            tokens.sort { logits[Int($0)] > logits[Int($1)] }
            if let count = topK, count > 0 { tokens.removeLast(max(0, tokens.count - count)) }
        }
        if let share = topP {
            var missing = Double(share) * tokens.reduce(0) { $0 + exp(score($1)) }
            let last = tokens.firstIndex { token in
                missing -= exp(score(token))
                return missing <= 0
            }
            tokens.removeLast(last.map { tokens.count - $0 - 1 } ?? 0)
        }
        // With Gumbel noise added, the largest score is a draw from the softmax.
        let noisy = tokens.lazy.map { ($0, score($0) - log(-log(Double.random(in: 0..<1)))) }
        return noisy.reduce((Int32(best), -Double.infinity)) { $1.1 > $0.1 ? $1 : $0 }.0
    }
}

/// One text being written. Only its `TextPredictor` touches it, which makes it safe to send there.
final class Generation: @unchecked Sendable {
    enum Prompt {
        case text(String)
        case chat([ChatMessage])
    }

    private let prompt: Prompt
    private let sampling: Sampling
    private let endTokens: Set<Int32>
    private var remaining: Int
    /// What stays at the start when the window slides.
    private var lead: [Int32] = []
    private var ids: [Int32] = []
    /// The tokens of the last piece. Some tokenizers drop a first space if nothing comes before it.
    private var anchor: [Int32]?

    init(_ prompt: Prompt, maxTokens: Int, sampling: Sampling, endTokens: Set<Int32>) {
        self.prompt = prompt
        self.sampling = sampling
        self.endTokens = endTokens
        remaining = maxTokens
    }

    /// The text of the next token, or of the next few if they split a character. `nil` at the end.
    func nextPiece(_ tokenizer: TextTokenizer, _ predictor: Predictor) throws -> String? {
        let room = predictor.layout.longest
        let before = try anchor ?? begin(tokenizer, room: room)
        let known = tokenizer.decode(before).unicodeScalars.count
        var new: [Int32] = []
        var piece = ""
        while remaining > 0 && (piece.isEmpty || piece.unicodeScalars.last == "\u{FFFD}") {
            try Task.checkCancellation()
            let token = sampling.pick(from: try predictor.logits(after: window(lead, ids, room: room)))
            if endTokens.contains(token) {
                remaining = 0
                break
            }
            remaining -= 1
            ids.append(token)
            new.append(token)
            piece = String(tokenizer.decode(before + new).unicodeScalars.dropFirst(known))
        }
        anchor = new
        return piece.isEmpty ? nil : piece
    }

    /// Encodes the prompt, and returns its ids.
    private func begin(_ tokenizer: TextTokenizer, room: Int) throws -> [Int32] {
        switch prompt {
        case .text(let text):
            lead = text.isEmpty ? ExportedText.lead : ExportedText.startTokens
            ids = tokenizer.encode(ending(of: text, forTokens: room))
            if ids.starts(with: lead) { ids.removeFirst(lead.count) }
        case .chat(let messages):
            // Sliding would drop the instruction, so the prompt and the answer must both fit.
            ids = tokenizer.encode(try chatPrompt(messages))
            guard remaining - 1 <= room - ids.count else { throw PredictorError.promptDoesNotFit }
        }
        return lead + ids
    }
}

/// The `count` items with the highest scores, from the highest down. A tie goes to the first.
func likeliest<Score: Comparable>(
    _ count: Int, of items: some Sequence<Int>, by score: (Int) -> Score
) -> [Int] {
    var best: [Int] = []
    for item in items where best.count < count || (count > 0 && score(item) > score(best[count - 1])) {
        best.insert(item, at: firstPlace(in: best.indices) { score(item) > score(best[$0]) })
        if best.count > count { best.removeLast() }
    }
    return best
}
