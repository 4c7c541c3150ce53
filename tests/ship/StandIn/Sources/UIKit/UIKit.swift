// The signatures that the README's keyboard uses of UIKit, as Apple documents them.

@_exported import Foundation

@MainActor public protocol UITextInput: AnyObject {}

@MainActor public protocol UITextDocumentProxy: AnyObject {
    var documentContextBeforeInput: String? { get }
    func insertText(_ text: String)
    func deleteBackward()
}

@MainActor open class UIView {
    public struct AutoresizingMask: OptionSet, Sendable {
        public static let flexibleWidth = AutoresizingMask(rawValue: 2)
        public let rawValue: UInt
        public init(rawValue: UInt) { self.rawValue = rawValue }
    }

    open var frame = CGRect.zero
    open var bounds = CGRect.zero
    open var autoresizingMask: AutoresizingMask = []
    open private(set) var subviews: [UIView] = []
    open func addSubview(_ view: UIView) { subviews.append(view) }
}

open class UIStackView: UIView {
    public enum Distribution: Sendable { case fill, fillEqually }

    open var distribution = Distribution.fill

    public init(arrangedSubviews views: [UIView]) {
        super.init()
        views.forEach(addSubview)
    }
}

@MainActor open class UIAction {
    fileprivate let handler: @MainActor (UIAction) -> Void
    public init(handler: @escaping @MainActor (UIAction) -> Void) { self.handler = handler }
}

open class UIButton: UIView {
    public enum ButtonType: Sendable { case system }
    public enum Event: Sendable { case touchUpInside }
    public enum State: Sendable { case normal }

    open private(set) var currentTitle: String?
    private var actions: [UIAction] = []

    public init(type buttonType: ButtonType) {}
    open func setTitle(_ title: String?, for state: State) { currentTitle = title }
    open func addAction(_ action: UIAction, for controlEvents: Event) { actions.append(action) }
    open func sendActions(for controlEvents: Event) { actions.forEach { $0.handler($0) } }
}

@MainActor open class UIInputViewController {
    private final class Document: UITextDocumentProxy {
        private var text = ""
        var documentContextBeforeInput: String? { text.isEmpty ? nil : text }
        func insertText(_ new: String) { text += new }
        func deleteBackward() { text = String(text.dropLast()) }
    }

    public let view: UIView! = UIView()
    public let textDocumentProxy: UITextDocumentProxy = Document()

    public init() {}
    open func viewDidLoad() {}
    open func textDidChange(_ textInput: UITextInput?) {}
}
