cmake_minimum_required(VERSION 3.16)
project(transpose C)

find_package(dlferry 0.1 REQUIRED)

add_executable(transpose transpose.c)
target_link_libraries(transpose PRIVATE dlferry::dlferry)
