// swift-tools-version: 5.9
// Stand-ins for the modules that the exported Swift imports. A Mac uses its own Core ML.

import PackageDescription

var targets: [Target] = [.target(name: "Bridge"), .target(name: "Tokenizers", dependencies: ["Bridge"])]
targets.append(.target(name: "UIKit"))
#if os(Linux)
targets.append(.target(name: "CoreML", dependencies: ["Bridge"]))
#endif

let package = Package(
    name: "StandIn",
    platforms: [.macOS(.v12)],
    products: [.library(name: "StandIn", type: .static, targets: targets.map(\.name))],
    targets: targets
)
