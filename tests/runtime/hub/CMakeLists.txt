find_package(OpenSSL REQUIRED)

weft_add_test(hub_test SOURCES gguf_test.cc hub_test.cc mock_hub.cc transfer_test.cc
              LIBRARIES weft_hub OpenSSL::Crypto Threads::Threads)
