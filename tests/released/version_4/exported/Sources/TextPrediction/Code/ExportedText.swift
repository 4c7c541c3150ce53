/// What the model's tokenizer and configs say of text.
enum ExportedText {
    /// What the tokenizer puts before every text.
    static let startTokens: [Int32] = []
    /// What a keyboard's text follows.
    static let lead: [Int32] = [0]
    static let endTokens: [Int32] = []
    static let controlTokens: Set<Int32> = []

    /// The chat template, as the text between two turns.
    static let joints: [String: String] = [
        :
    ]
    /// The roles whose content the template strips of the white space around it.
    static let trimmedRoles: Set<String> = []
}
