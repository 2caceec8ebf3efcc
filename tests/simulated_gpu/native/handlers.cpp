// The table in which the assembler looks up the code for each instruction.
#include <string>
#include <string_view>
#include <unordered_map>

#include "machine.h"

namespace {

struct Definition {
  Handler handler;
  int operand_count;
};

std::unordered_map<std::string, Definition> definitions;

}  // namespace

void define_handler(const char* operation, const char* types, int operand_count, Handler handler) {
  std::string_view rest = types;
  if (rest.empty()) definitions[operation] = {handler, operand_count};
  while (!rest.empty()) {
    const std::string_view type = rest.substr(0, rest.find(' '));
    definitions[std::string(operation).append(".").append(type)] = {handler, operand_count};
    rest.remove_prefix(type.size() < rest.size() ? type.size() + 1 : type.size());
  }
}

// Null unless there is such a handler with that many operands.
EXPORT Handler find_handler(const char* name, int operand_count) {
  if (definitions.empty()) {
    define_integer_handlers();
    define_float_handlers();
    define_memory_handlers();
    define_warp_handlers();
  }
  const auto found = definitions.find(name);
  return found != definitions.end() && found->second.operand_count == operand_count ? found->second.handler : nullptr;
}
