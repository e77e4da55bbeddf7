"""SIP, SDP and recording metadata. The vendors' samples are ours, written to their known quirks."""

import pytest

import wires
from streamd.wire import sdp, sip
from streamd.wire.media import Format, Malformed
from streamd.wire.siprec import NoCaller, Recording
from wires import metadata, offer, parts, request

ORACLE = """<recording xmlns="urn:ietf:params:xml:ns:recording" xmlns:apkt="urn:acme">
<participant id="a"><nameID aor="sip:7@c"/><send>s1</send>
  <extensiondata><apkt:callingParty>false</apkt:callingParty></extensiondata></participant>
<participant id="c"><nameID aor="sip:4420@x"/><send>s2</send>
  <extensiondata><apkt:callingParty>true</apkt:callingParty></extensiondata></participant>
<stream id="s1"><label>1</label></stream><stream id="s2"><label>16777227</label></stream>
</recording>"""
RIBBON = """<tns:recording xmlns:tns="urn:ietf:params:xml:ns:recording">
<tns:group><callData><fromhdr>"Ann" &lt;sip:4420@x:5060&gt;;tag=1</fromhdr></callData></tns:group>
<tns:participant participant_id="a"><tns:nameID aor="7@c"/></tns:participant>
<tns:participant participant_id="c"><tns:nameID aor="4420@x"/></tns:participant>
<tns:stream stream_id="s1"><tns:label>1</tns:label></tns:stream>
<tns:stream stream_id="s2"><tns:label>2</tns:label></tns:stream>
<tns:participantstreamassoc participant_id="c"><tns:send>s2</tns:send></tns:participantstreamassoc>
</tns:recording>"""
BROADWORKS = """<recording_metadata xmlns="urn:ietf:params:xml:ns:siprec">
<participant id="a"><aor>sip:7@c</aor><send><id>s1</id></send></participant>
<participant id="c"><aor>sip:4420@x</aor><send><id>s1</id></send></participant>
<stream id="s1"><label>1</label></stream></recording_metadata>"""
CONNECTEL = '<recording><participant participant_id="c"><nameID aor="1"/></participant></recording>'


def recording(*bodies, headers=()):
    found = Recording()
    for body in bodies:
        found.update(sip.parse_request(request("INVITE", parts=body, headers=headers)))
    return found


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        (parts(), "label:2"),
        (parts(offer().replace("AVP", "AVPF")), "label:2"),
        (parts(), "address:@carrier"),
        (parts(), r"not-address:@centre\.example$"),
        (parts(), "header:P-Asserted-Identity"),
        (parts(offer().replace("label:2", "label:16777227"), ORACLE), "calling-party"),
        (parts(xml=RIBBON), "metadata:fromhdr"),
        (parts(offer().replace("c=IN IP4 127.0.0.1\r\n", ""), CONNECTEL), "label:2"),
        ({"application/gtd": "IAM,", "application/sdp": offer(codec="0 19")}, "position:2"),
        ({"application/rs-metadata": metadata(), "application/sdp": offer()}, "address:4420"),
    ],
)
def test_the_rule_picks_the_callers_stream(body, rule):
    assert recording(body, headers=["P-Asserted-Identity: <tel:+4420>"]).caller(rule) == 1


@pytest.mark.parametrize(
    ("body", "rule", "cause"),
    [
        (parts(), "address:example", "picks 2"),
        (parts(), "calling-party", "picks 0"),
        (parts(), "header:X-Missing", "picks 0"),
        (parts(xml=CONNECTEL), "not-address:agent", "picks 0"),
        (parts(offer("sendonly"), BROADWORKS), "label:1", "mix"),
        (parts(xml=metadata(caller_sends="")), "label:2", "no participant"),
        (parts(offer(codec="18")), "label:2", "PCMU"),
        (parts(offer().replace("AVP", "SAVP")), "label:2", "RTP/AVP"),
        (parts(offer().replace("AVP", "SAVPF")), "label:2", "RTP/AVP"),
    ],
)
def test_the_caller_is_never_guessed(body, rule, cause):
    with pytest.raises(NoCaller, match=cause):
        recording(body).caller(rule)


def test_partial_updates_change_only_what_they_name():
    def partial(inner):
        return wires.only_metadata(wires.partial(inner))

    held = partial('<participantstreamassoc participant_id="c"/>')
    back = partial(
        '<participantstreamassoc participant_id="c"><send>s2</send></participantstreamassoc>'
    )
    left = partial(
        '<participantsessionassoc participant_id="c"><disassociate-time/></participantsessionassoc>'
    )
    assert recording(parts(), held, back).caller("address:4420") == 1
    for update in (held, left):
        with pytest.raises(NoCaller):
            recording(parts(), update).caller("address:4420")


def test_values_come_from_headers_and_metadata_but_not_if_they_differ():
    found = recording(parts(xml=RIBBON), headers=["X-Customer:", " Zoë"])
    assert (found.value("header:x-customer"), found.value("metadata:none")) == ("Zoë", None)
    with pytest.raises(Malformed, match="2 different values"):
        found.value("metadata:aor")


def test_entities_are_not_expanded():
    with pytest.raises(Malformed, match="not plain XML"):
        recording(parts(xml='<!DOCTYPE r [<!ENTITY a "aaaa">]><recording>&a;</recording>'))


@pytest.mark.parametrize(
    ("content_type", "body", "cause"),
    [
        ("message/rfc822", b"Content-Type: message/rfc822\n\n" * 2000, "nested"),
        ("multipart/mixed;boundary*0*=a;boundary*=b", b"", "parameters"),
        (f"multipart/mixed;boundary*{'9' * 5000}=a", b"", "parameters"),
        ("multipart/mixed;boundary*=idna''%ff", b"", "parameters"),
        ('multipart/mixed;a="' + ";" * 60000, b"", "semicolons"),
        ("application/sdp", b"m=audio x RTP/AVP 0", "port"),
    ],
    ids=range(6),
)
def test_a_body_that_would_crash_or_stall_its_parser_is_refused(content_type, body, cause):
    with pytest.raises(Malformed, match=cause):
        Recording().update(sip.Request("INVITE", [("content-type", content_type)], body))


def test_the_answer_has_every_m_line_in_order():
    wide = "m=audio 8 RTP/AVP 18 96\na=rtpmap:96 l16/16000\na=label:007\nm=video 6 RTP/AVP 31\n"
    streams = sdp.parse_offer(offer("inactive") + wide)
    assert streams[1].formats == {96: Format("L16", 16000)}
    assert sdp.answer(streams, [40000, 40002, 0], "10.0.0.2", 3, b"").decode().split("\r\n")[
        3:
    ] == [
        "c=IN IP4 10.0.0.2",
        "t=0 0",
        "m=audio 40000 RTP/AVP 0 101",
        "a=rtpmap:101 telephone-event/8000",
        "a=inactive",
        "a=label:1",
        "m=audio 40002 RTP/AVP 96",
        "a=rtpmap:96 l16/16000",
        "a=recvonly",
        "a=label:007",
        "m=video 0 RTP/AVP 31",
        "a=inactive",
        "",
    ]


def test_compact_headers_and_the_way_back():
    data = b"BYE sip:a SIP/2.0\nv: one\nv: two\nf: <sip:a;tag=x>;tag=1\nt: b\ni: c\nCSeq: 2 BYE\n\n"
    parsed = sip.parse_request(data)
    assert parsed.tag("from") == "1"
    assert sip.response(parsed, 481, "t", [sip.warning('a "b"\r\nX: y')]).decode().split(
        "\r\n"
    ) == [
        "SIP/2.0 481 Call/Transaction Does Not Exist",
        "Via: one",
        "Via: two",
        "From: <sip:a;tag=x>;tag=1",
        "To: b;tag=t",
        "Call-ID: c",
        "CSeq: 2 BYE",
        "Warning: 399 streamd \"a 'b'''X: y\"",
        "Content-Length: 0",
        "",
        "",
    ]


@pytest.mark.parametrize(
    ("via", "added"),
    [
        ("SIP/2.0/UDP 127.0.0.2:5060;branch=1", "SIP/2.0/UDP 127.0.0.2:5060;branch=1"),
        ("SIP/2.0/UDP sbc.example;branch=1", "SIP/2.0/UDP sbc.example;branch=1;received=127.0.0.2"),
        ("SIP / 2.0 / TCP 127.0.0.2;RPort", "SIP / 2.0 / TCP 127.0.0.2;received=127.0.0.2;rport=7"),
        (
            "SIP/2.0/UDP [::1];received=::1, next",
            "SIP/2.0/UDP [::1];received=127.0.0.2\r\nVia: next",
        ),
    ],
)
def test_the_top_via_gets_the_true_source(via, added):
    sent = request("BYE").replace(b"Via: ", f"Via: {via}\r\nVia: ".encode())
    answered = sip.response(sip.parse_request(sent).received_from("127.0.0.2", 7), 200, "t")
    assert (
        f"OK\r\nVia: {added}\r\nVia: SIP/2.0/UDP 127.0.0.1;branch=z9hG4bKBYE1\r\n"
        in answered.decode()
    )


@pytest.mark.parametrize(
    ("routes", "uri", "route_set", "hop"),
    [
        ([], "sip:a@[::1]:7", [], sip.Hop("::1", 7)),
        (
            ['<sip:p:8;lr>, "x, y" <sip:q;lr>', "<sip:r;lr>"],
            "sip:a@[::1]:7",
            ["<sip:p:8;lr>", '"x, y" <sip:q;lr>', "<sip:r;lr>"],
            sip.Hop("p", 8),
        ),
        (["<sip:strict:99999>"], "sip:strict:99999", ["<sip:a@[::1]:7>"], sip.Hop("strict", None)),
    ],
)
def test_a_bye_follows_the_invites_route_to_the_latest_contact(routes, uri, route_set, hop):
    headers = ["Contact: <sip:old>", *(f"Record-Route: {route}" for route in routes)]
    path = sip.ReturnPath(invite := sip.parse_request(request("INVITE", headers=headers)))
    update = request("UPDATE", headers=['m: "<A>" <sip:a@[::1]:7>;+sip.src'])
    for later in (invite, sip.parse_request(update), sip.parse_request(request("UPDATE"))):
        path.refresh(later)
    bye = path.bye("t", "SIP/2.0/UDP us")
    assert bye.startswith(f"BYE {uri} SIP/2.0".encode())
    assert (sip.parse_request(bye).every("route"), path.next_hop) == (route_set, hop)


@pytest.mark.parametrize(
    "data", [b"x" * 70000, request("BYE").replace(b"Length: 0", b"Length: 999999")], ids=range(2)
)
def test_an_overlong_message_is_refused_before_it_has_arrived(data):
    with pytest.raises(Malformed, match="longer"):
        list(sip.Splitter().push(data))
