# Defines Tideline::tideline, the shared library, and Tideline::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)

if(NOT TARGET Tideline::tideline)
  get_filename_component(_tideline "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(_tideline "${_tideline}/../../.." ABSOLUTE)

  add_library(Tideline::jemalloc SHARED IMPORTED)
  set_target_properties(Tideline::jemalloc PROPERTIES
    IMPORTED_LOCATION "${_tideline}/lib/libjemalloclocal.so.2"
    IMPORTED_SONAME libjemalloclocal.so.2)

  add_library(Tideline::tideline SHARED IMPORTED)
  set_target_properties(Tideline::tideline PROPERTIES
    IMPORTED_LOCATION "${_tideline}/lib/libtideline.so.0"
    IMPORTED_SONAME libtideline.so.0
    IMPORTED_LINK_DEPENDENT_LIBRARIES Tideline::jemalloc
    INTERFACE_INCLUDE_DIRECTORIES "${_tideline}/include")

  add_library(Tideline::static STATIC IMPORTED)
  set_target_properties(Tideline::static PROPERTIES
    IMPORTED_LOCATION "${_tideline}/lib/libtideline.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_tideline}/include"
    INTERFACE_LINK_LIBRARIES "Tideline::jemalloc;Threads::Threads;${CMAKE_DL_LIBS};m")

  unset(_tideline)
endif()
