# Each layer is a library that can include only the layers that it links, which all come before it here.
# Neither cluster nor relay links the other.
foreach(layer base model round store ingest aggregate run api cluster relay daemon)
  add_subdirectory(${layer})
endforeach()

# The commands, tests and benchmarks link the top layer under this name.
add_library(fa_server ALIAS fa_daemon)
