import Foundation

public struct ChatMessage: Sendable, Codable, Equatable {
    public enum Role: String, Sendable, Codable {
        case system, user, assistant
    }

    public let role: Role
    public let content: String

    public init(role: Role, content: String) {
        self.role = role
        self.content = content
    }
}

public enum ChatError: Error {
    /// The model has no chat template, or one that could not be exported.
    case noTemplate
    /// The template has no place for one of these turns after the other, as in "user system".
    case turnsOutOfOrder(String)
}

/// The text that the model's template makes of `messages`, up to where the answer starts.
func chatPrompt(_ messages: [ChatMessage]) throws -> String {
    guard !ExportedText.joints.isEmpty else { throw ChatError.noTemplate }
    var text = ""
    var previous = "start"
    func join(_ next: String) throws {
        let pair = "\(previous) \(next)"
        guard let joint = ExportedText.joints[pair] else { throw ChatError.turnsOutOfOrder(pair) }
        text += joint
        previous = next
    }
    for message in messages {
        try join(message.role.rawValue)
        let isTrimmed = ExportedText.trimmedRoles.contains(message.role.rawValue)
        text += isTrimmed ? message.content.trimmingCharacters(in: .whitespacesAndNewlines) : message.content
    }
    try join("end")
    return text
}
