"""Reading text from kernels, many bytes at a time.

These take addresses rather than arrays, which spares numba's reference counting on every call. They read up to
`PADDING` bytes past the text, so text must live in an array from `padded`.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ctq_spark.core.jit import kernel

PADDING = 32
TAB, NEWLINE, RETURN, SPACE, QUOTE, COMMA, DASH, SLASH, BACKSLASH = b'\t\n\r ",-/\\'

_BYTE, _INT, _LONG = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_LANES = ir.VectorType(_BYTE, PADDING)

# A kernel calls an intrinsic without its first parameter.
_instruction: Callable[[Callable[..., Any]], Callable[..., int]] = cast(Any, intrinsic)
wide: Callable[[int], int] = cast(Any, np.int64)
"""A constant as a plain int64. Passed bare, it would make numba compile the called kernel once more, just for it."""


def padded(size: int) -> np.ndarray:
    """Room for `size` bytes of text."""
    return np.empty(size + PADDING, np.uint8)


def _load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


@_instruction
def byte(_: Any, address: Any) -> Any:
    """The byte at an address."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.zext(_load(builder, args[0], _BYTE), _LONG)


@_instruction
def put(_: Any, address: Any, value: Any) -> Any:
    """Store a byte, and return the next address."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        builder.store(builder.trunc(args[1], _BYTE), builder.inttoptr(args[0], _BYTE.as_pointer()))
        return builder.add(args[0], _LONG(1))

    return types.int64(types.int64, types.int64), generate


@_instruction
def copy_lanes(_: Any, source: Any, target: Any) -> Any:
    """Copy `PADDING` bytes."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        builder.store(_load(builder, args[0], _LANES), builder.inttoptr(args[1], _LANES.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), generate


@_instruction
def prefetch(_: Any, address: Any) -> Any:
    """Start to bring an address into the cache."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = _BYTE.as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, _INT, _INT, _INT])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(hint, [builder.inttoptr(args[0], pointer), _INT(0), _INT(3), _INT(1)])
        return context.get_dummy_value()

    return types.none(types.int64), generate


@_instruction
def word(_: Any, address: Any, length: Any) -> Any:
    """The first `length` bytes at an address, at most eight, as a little-endian integer."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        short = builder.sub(builder.shl(_LONG(1), builder.mul(args[1], _LONG(8))), _LONG(1))
        mask = builder.select(builder.icmp_signed("<", args[1], _LONG(8)), short, _LONG(-1))
        return builder.and_(_load(builder, args[0], _LONG), mask)

    return types.int64(types.int64, types.int64), generate


@_instruction
def mix(_: Any, state: Any, value: Any) -> Any:
    """One step of a hash: both halves of a 128-bit product, folded together."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        double = ir.IntType(128)
        product = builder.mul(builder.zext(builder.xor(*args), double), double(0x9E3779B97F4A7C15))
        return builder.xor(builder.trunc(product, _LONG), builder.trunc(builder.lshr(product, double(64)), _LONG))

    return types.int64(types.int64, types.int64), generate


@_instruction
def find(_: Any, start: Any, end: Any, a: Any, b: Any, c: Any) -> Any:
    """The address of the first of three bytes in [start, end), or `end`."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        first, last, *wanted = args
        spread = ir.Constant(ir.VectorType(_INT, PADDING), None)
        lanes = [builder.insert_element(_LANES(None), builder.trunc(value, _BYTE), _INT(0)) for value in wanted]
        lanes = [builder.shuffle_vector(lane, lane, spread) for lane in lanes]
        entry, loop, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        at = builder.phi(_LONG)
        text = _load(builder, at, _LANES)
        equal = [builder.icmp_unsigned("==", text, lane) for lane in lanes]
        hits = builder.bitcast(builder.or_(builder.or_(equal[0], equal[1]), equal[2]), _INT)
        following = builder.add(at, _LONG(PADDING))
        at.add_incoming(first, entry)
        at.add_incoming(following, loop)
        more = builder.and_(builder.icmp_unsigned("==", hits, _INT(0)), builder.icmp_signed("<", following, last))
        builder.cbranch(more, loop, done)
        builder.position_at_end(done)
        found = builder.add(at, builder.zext(builder.cttz(hits, ir.IntType(1)(0)), _LONG))
        return builder.select(builder.icmp_signed("<", found, last), found, last)

    return types.int64(*[types.int64] * 5), generate


@_instruction
def origin(_: Any, array: Any) -> Any:
    """The address of an array's first element."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(signature.args[0])(context, builder, args[0]).data, _LONG)

    return types.int64(array), generate


@kernel
def quoted_end(at: int, end: int) -> int:
    """The first quote that no backslash escapes, or `end`."""
    at = find(at, end, QUOTE, BACKSLASH, QUOTE)
    while at + 1 < end and byte(at) == BACKSLASH:
        at = find(at + 2, end, QUOTE, BACKSLASH, QUOTE)
    return at if at < end and byte(at) == QUOTE else end


@kernel
def same(a: int, b: int, length: int) -> bool:
    """Whether the bytes at two addresses are equal."""
    while length > 8:
        if word(a, 8) != word(b, 8):
            return False
        a, b, length = a + 8, b + 8, length - 8
    return word(a, length) == word(b, length)


@kernel
def digest(state: int, start: int, end: int, fold: int) -> int:
    """A hash of [start, end). The bits of `fold` are set in every word, which can hide letter case."""
    state = mix(state, end - start + 0x243F6A8885A308D3)
    while end - start > 8:
        state, start = mix(state, word(start, 8) | fold), start + 8
    return mix(state, word(start, end - start) | fold)
