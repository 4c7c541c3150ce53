// Stands in for the LLM classes of ExecuTorch's Android library, with the signatures of 1.4.
// The work is done by ExecuTorch's real runner, which `runner.py` drives.
package org.pytorch.executorch.extension.llm

import java.io.Closeable
import java.util.HexFormat
import org.pytorch.executorch.ExecutorchRuntimeException

interface LlmCallback {
    fun onResult(result: String)

    fun onStats(stats: String) {}

    fun onError(errorCode: Int, message: String) {}
}

class LlmModuleConfig private constructor(val modulePath: String, val tokenizerPath: String, val dataPath: String?) {
    class Builder internal constructor() {
        private var module: String? = null
        private var tokenizer: String? = null
        private var data: String? = ""

        fun modulePath(modulePath: String) = apply { module = modulePath }

        fun tokenizerPath(tokenizerPath: String) = apply { tokenizer = tokenizerPath }

        fun dataPath(dataPath: String?) = apply { data = dataPath }

        fun temperature(temperature: Float) = this

        fun build() = LlmModuleConfig(module!!, tokenizer!!, data)
    }

    companion object {
        fun create() = Builder()
    }
}

class LlmGenerationConfig private constructor(val seqLen: Int, val temperature: Float, val echo: Boolean) {
    class Builder internal constructor() {
        private var length = -1
        private var heat = 0.8f
        private var echoes = true

        fun seqLen(seqLen: Int) = apply { length = seqLen }

        fun temperature(temperature: Float) = apply { heat = temperature }

        fun echo(echo: Boolean) = apply { echoes = echo }

        fun build() = LlmGenerationConfig(length, heat, echoes)
    }

    companion object {
        fun create() = Builder()
    }
}

class LlmModule(config: LlmModuleConfig) : Closeable {
    private val process = ProcessBuilder(System.getenv("PYTHON"), System.getenv("RUNNER"), config.modulePath, config.tokenizerPath)
        .redirectError(ProcessBuilder.Redirect.DISCARD)
        .start()
    private val answers = process.inputStream.bufferedReader()
    private val commands = process.outputStream.bufferedWriter()
    @Volatile private var isStopped = false
    @Volatile private var isRunning = false

    init {
        require(config.dataPath == null) { "An empty dataPath is taken for a file." }
    }

    fun load() {
        if (answers.readLine() != "loaded") throw ExecutorchRuntimeException(0x23, "Failed to load model")
    }

    fun resetContext() = send("reset")

    fun generate(prompt: String, config: LlmGenerationConfig, llmCallback: LlmCallback) {
        isRunning = true
        lastPrompt = prompt
        send("${config.seqLen} ${config.temperature} ${config.echo} ${HexFormat.of().formatHex(prompt.toByteArray())}")
        var answer = answers.readLine()
        while (answer.startsWith("piece ")) {
            isStopped = false
            piecesGiven += 1
            llmCallback.onResult(String(HexFormat.of().parseHex(answer.removePrefix("piece "))))
            send(if (isStopped) "stop" else "go")
            answer = answers.readLine()
        }
        isRunning = false
        if (answer == "failed") {
            llmCallback.onError(ExecutorchRuntimeException.INVALID_ARGUMENT, "generate() failed")
            throw ExecutorchRuntimeException(ExecutorchRuntimeException.INVALID_ARGUMENT, "Failed to generate")
        }
    }

    fun stop() {
        isStopped = true
    }

    override fun close() {
        check(!isRunning) { "It cannot be closed while it generates." }
        process.destroy()
    }

    private fun send(command: String) {
        check(process.isAlive) { "It has been closed." }
        commands.write("$command\n")
        commands.flush()
    }

    /** For the tests alone. */
    companion object {
        var piecesGiven = 0
        var lastPrompt = ""
    }
}
