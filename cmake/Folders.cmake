# Makes the current folder the static library roundel_<folder>, from every .cc file below it.
#
# Headers are included as "<folder>/name.h". The include path holds a link to this folder alone, never the
# repository's root, so a target sees only the folders that it links and a wrong include fails the build.
#
#   roundel_add_folder([EXCLUDE regex])
function(roundel_add_folder)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "EXCLUDE" "")
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCLUDE})
  endif()
  set(view ${PROJECT_BINARY_DIR}/views/${folder})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/${folder} SYMBOLIC)
  add_library(roundel_${folder} STATIC ${sources})
  target_include_directories(roundel_${folder} PUBLIC ${view})
endfunction()
