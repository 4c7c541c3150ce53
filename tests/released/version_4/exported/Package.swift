// swift-tools-version: 5.9
// Written by gptlab for llama_n_embd_32_n_layer_1_n_head_4_n_inner_64_static_16_iOS18_last_kv_cache_prefill_4.mlpackage

import PackageDescription

/// Set this to true for `TransformersTokenizer`. Xcode then fetches swift-transformers.
let usesSwiftTransformers = false

// Xcode compiles a processed model as it builds the app. `swift build` would only take it apart, so
// for that it is copied, and compiled at its first use.
#if os(macOS)
let copiesModel = Context.environment["TEXT_PREDICTION_COPIES_MODEL"] != nil
#else
let copiesModel = true
#endif
let name = "llama_n_embd_32_n_layer_1_n_head_4_n_inner_64_static_16_iOS18_last_kv_cache_prefill_4.mlpackage"
let model: Resource = copiesModel ? .copy(name) : .process(name)

let target = Target.target(
    name: "TextPrediction",
    path: ".",
    exclude: ["README.md", "report.html", "gptlab.json", "Standalone"],
    sources: ["Predictor.swift", "Sources/TextPrediction/Code"],
    resources: [model],
    swiftSettings: [.define("EXPORTED_PACKAGE")]
)

let package = Package(
    name: "TextPrediction",
    platforms: [.iOS("18.0"), .macOS("15.0")],
    products: [.library(name: "TextPrediction", targets: ["TextPrediction"])],
    targets: [target]
)

if usesSwiftTransformers {
    package.dependencies = [
        .package(url: "https://github.com/huggingface/swift-transformers", from: "1.3.0")
    ]
    target.dependencies = [.product(name: "Tokenizers", package: "swift-transformers")]
    target.swiftSettings?.append(.define("SWIFT_TRANSFORMERS"))
}
