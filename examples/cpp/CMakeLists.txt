cmake_minimum_required(VERSION 3.20)
project(perceptron LANGUAGES CXX)

find_package(layerwatt 0.1 REQUIRED)

add_executable(perceptron perceptron.cpp)
target_link_libraries(perceptron PRIVATE layerwatt::layerwatt)
