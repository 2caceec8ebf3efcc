"""Turn a PTX kernel into the interpreter's code. Scopes, jumps and calls are here; the rest is in instructions.py."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from . import instructions, interpreter, ptx
from .interpreter import Flow
from .program import Program, Scope, Symbol, Target
from .slots import issue_slots


@dataclass(frozen=True)
class Assembled:
    kernel: interpreter.Kernel
    parameter_offsets: list[int]
    static_shared_bytes: int


class _UnsupportedStatement(NotImplementedError):
    """Already names its statement, unlike the plain errors of the code below it."""


def assemble(module: ptx.Module, function: ptx.Function, device_address: Callable[[ptx.Variable], int]) -> Assembled:
    """`device_address` gives the place of one of the module's global or constant variables."""
    program = Program(module, device_address)
    parameters = {variable.name: program.allocate_parameter(variable) for variable in function.parameters}
    with program.scope(Scope(dict(parameters))):
        _FunctionAssembler(program, (function.name,), return_to=None).add_block(function.body)
    program.emit_flow(Flow.EXIT)
    return Assembled(program.finish(), [symbol.address for symbol in parameters.values()], program.static_shared_bytes)


@dataclass
class _FunctionAssembler:
    program: Program
    call_stack: tuple[str, ...]
    return_to: Target | None

    def add_block(self, block: ptx.Block) -> None:
        scope = Scope(labels={item.name: Target() for item in block if isinstance(item, ptx.Label)})
        for label, table in itertools.pairwise(block):
            if isinstance(label, ptx.Label) and isinstance(table, ptx.Statement) and table.mnemonic == ".branchtargets":
                scope.jump_tables[label.name] = table.operands
        with self.program.scope(scope):
            for item in block:
                if isinstance(item, ptx.Statement):
                    self._add_statement(item)
                elif isinstance(item, ptx.Label):
                    self.program.place(scope.labels[item.name])
                elif isinstance(item, ptx.Registers):
                    self._declare_registers(scope, item.names)
                elif isinstance(item, ptx.Variable):
                    scope.names[item.name] = self.program.allocate(item)
                else:
                    self.add_block(item)

    def _declare_registers(self, scope: Scope, names: list[str]) -> None:
        for name in names:
            if "<" in name:
                scope.numbered_registers.add(name.partition("<")[0])
            else:
                scope.names[name] = self.program.new_register()

    def _add_statement(self, statement: ptx.Statement) -> None:
        self.program.start_statement(statement.line, issue_slots(statement))
        try:
            if statement.mnemonic in ("bra", "bra.uni"):
                self._jump(self._label(statement.operands[0]), statement.guard)
            elif statement.guard:
                # Jumping over a guarded statement leaves jumps as the only steps that look at a guard.
                after = Target()
                self._jump(after, statement.guard[1:] if statement.guard[0] == "!" else "!" + statement.guard)
                self._add_unguarded(statement)
                self.program.place(after)
            else:
                self._add_unguarded(statement)
        except _UnsupportedStatement:
            raise
        except (NotImplementedError, ValueError) as error:
            raise _UnsupportedStatement(
                f"the simulated GPU does not know `{statement.mnemonic} {', '.join(statement.operands)}`, "
                f"at PTX line {statement.line} of kernel {self.call_stack[0]}: {error}"
            ) from error

    def _add_unguarded(self, statement: ptx.Statement) -> None:
        mnemonic = statement.mnemonic.removesuffix(".uni")
        if mnemonic == "ret" and self.return_to:
            self._jump(self.return_to)
        elif mnemonic in ("ret", "exit"):
            self.program.emit_flow(Flow.EXIT)
        elif mnemonic == "call":
            self._inline_call(statement.operands)
        elif mnemonic == "brx.idx":
            self._jump_by_index(*statement.operands)
        elif mnemonic != ".branchtargets":
            instructions.lower(self.program, statement)

    def _label(self, name: str) -> Target:
        return next(scope.labels[name] for scope in reversed(self.program.scopes) if name in scope.labels)

    def _jump(self, target: Target, guard: str | None = None) -> None:
        if guard is None:
            self.program.emit_flow(Flow.JUMP, target=target)
        else:
            flow = Flow.JUMP_UNLESS if guard[0] == "!" else Flow.JUMP_IF
            self.program.emit_flow(flow, self.program.source(guard.lstrip("!")), target=target)

    def _jump_by_index(self, index: str, table: str) -> None:
        program = self.program
        labels = next(scope.jump_tables[table] for scope in reversed(program.scopes) if table in scope.jump_tables)
        for position, label in enumerate(labels):
            chosen = instructions.compare(program, "eq", "u32", program.source(index), program.constant(position))
            program.emit_flow(Flow.JUMP_IF, chosen, target=self._label(label))
        program.emit("trap")

    def _inline_call(self, operands: list[str]) -> None:
        """Assemble a copy of the callee here, so that the interpreter needs no call stack."""
        program = self.program
        results, name, *arguments = operands if operands[0][0] == "(" else ["()", *operands]
        if name == "__assertfail":
            program.emit("trap")
            return
        if name not in program.module.functions or name in self.call_stack:
            raise NotImplementedError("an external, indirect or recursive call")
        callee = program.module.functions[name]
        passed = ptx.split_list(results) + (ptx.split_list(arguments[0]) if arguments else [])
        scope = Scope()
        for variable, argument in zip(callee.results + callee.parameters, passed, strict=True):
            symbol = program.find(argument)
            if not isinstance(symbol, Symbol):
                raise NotImplementedError("an argument that is not a .param variable")
            scope.names[variable.name] = symbol

        after = Target()
        caller_scopes, program.scopes = program.scopes, [scope]
        _FunctionAssembler(program, (*self.call_stack, name), after).add_block(callee.body)
        program.scopes = caller_scopes
        program.place(after)
