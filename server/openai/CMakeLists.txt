weft_server_sources(AS_ONE chat_request.cc choices.cc completion.cc custom_input.cc errors.cc
                    logprobs.cc models.cc request.cc response_item.cc responses.cc
                    responses_request.cc routes.cc tokenize.cc tools.cc)
