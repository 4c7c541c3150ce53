// Asks the test's Python, through two named pipes. See `tests/swift_support.py`.

import Foundation

public struct Refused: LocalizedError {
    public let errorDescription: String?
}

public struct Reply: Decodable {
    public let error: String?
    public let ids: [Int]?
    public let text: String?
    public let shape: [Int]?
    public let strides: [Int]?
    public let isHalf: Bool?
    public let floats: Data?
}

private let lock = NSLock()
private let folder = ProcessInfo.processInfo.environment["STAND_IN"]!
private let requests = FileHandle(forWritingAtPath: folder + "/requests")!
private let replies = FileHandle(forReadingAtPath: folder + "/replies")!

@discardableResult
public func ask(_ verb: String, _ arguments: [String: Any] = [:]) throws -> Reply {
    lock.lock()
    defer { lock.unlock() }
    let request: [String: Any] = ["verb": verb, "arguments": arguments]
    try requests.write(contentsOf: JSONSerialization.data(withJSONObject: request) + [10])
    let length = Int(String(decoding: replies.readData(ofLength: 12), as: UTF8.self))!
    let reply = try JSONDecoder().decode(Reply.self, from: replies.readData(ofLength: length))
    if let error = reply.error { throw Refused(errorDescription: error) }
    return reply
}
