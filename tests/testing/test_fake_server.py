"""`FakeAiceberg`, the fake service that users test against."""

import requests


def test_the_fake_accepts_what_the_vendor_documents(server):
    body = {"profile_id": "p", "event_type": "user_llm", "input": "hi", "forward_to_llm": False}
    body |= {"session_end": True, "instructions": "i", "background": "b", "initiator": "u"}
    reply = requests.post(
        f"{server.url}/eap/v1/event", json=body, headers={"Authorization": server.api_key}
    )
    assert reply.status_code == 200
