// Stands in for the core classes of ExecuTorch's Android library, with the signatures of 1.4.
package org.pytorch.executorch

open class ExecutorchRuntimeException(val errorCode: Int, details: String?) : RuntimeException(details) {
    companion object {
        const val INVALID_ARGUMENT = 0x12
    }
}

class Tensor private constructor(val size: Long) {
    val dataAsFloatArray get() = FloatArray(size.toInt())

    companion object {
        fun fromBlob(data: IntArray, shape: LongArray) = of(data.size, shape)

        fun fromBlob(data: LongArray, shape: LongArray) = of(data.size, shape)

        private fun of(size: Int, shape: LongArray): Tensor {
            require(shape.reduce(Long::times) == size.toLong())
            return Tensor(size.toLong())
        }
    }
}

class EValue private constructor(private val tensor: Tensor) {
    fun toTensor() = tensor

    companion object {
        fun from(value: Tensor) = EValue(value)
    }
}

/** It gives its inputs back. */
class Module private constructor() {
    fun forward(vararg inputs: EValue): Array<out EValue> = inputs

    companion object {
        const val LOAD_MODE_MMAP = 1

        fun load(modelPath: String, loadMode: Int): Module {
            require(java.io.File(modelPath).isFile)
            return Module()
        }
    }
}
