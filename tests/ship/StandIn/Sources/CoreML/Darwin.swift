// What Apple's Foundation brings along, and Linux's does not.

import Foundation

/// How many this thread is inside.
var pools: Int {
    get { Thread.current.threadDictionary["pools"] as? Int ?? 0 }
    set { Thread.current.threadDictionary["pools"] = newValue }
}

public func autoreleasepool<Result>(invoking body: () throws -> Result) rethrows -> Result {
    pools += 1
    defer { pools -= 1 }
    return try body()
}

public typealias integer_t = Int32
public typealias mach_msg_type_number_t = UInt32
public typealias task_flavor_t = UInt32
public let mach_task_self_: UInt32 = 0
public let TASK_VM_INFO: Int32 = 22
public let KERN_SUCCESS: Int32 = 0

public struct task_vm_info_data_t {
    public var phys_footprint: UInt64 = 0
    public var ledger_phys_footprint_peak: Int64 = 0
    public init() {}
}

/// Gives this Linux process's resident size, which is no figure of Core ML's.
public func task_info(
    _ task: UInt32, _ flavor: task_flavor_t, _ info: UnsafeMutablePointer<integer_t>!,
    _ count: UnsafeMutablePointer<mach_msg_type_number_t>!
) -> Int32 {
    let data = FileHandle(forReadingAtPath: "/proc/self/status")!.availableData
    let lines = String(decoding: data, as: UTF8.self).split(separator: "\n")
    for (place, name) in ["VmRSS:", "VmHWM:"].enumerated() {
        let kilobytes = Int64(lines.first { $0.hasPrefix(name) }!.filter(\.isNumber))!
        UnsafeMutableRawPointer(info).storeBytes(of: 1024 * kilobytes, toByteOffset: 8 * place, as: Int64.self)
    }
    return KERN_SUCCESS
}
