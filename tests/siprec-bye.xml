<?xml version="1.0" encoding="ISO-8859-1"?>
<!-- A SIPp scenario: a call starts on hold, an INVITE without SDP resumes it, and streamd ends it. -->
<scenario name="SIPREC client that waits for a BYE">
  <send retrans="500"><![CDATA[
    INVITE sip:srs@[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    From: <sip:sbc@[local_ip]>;tag=[pid]
    To: <sip:srs@[remote_ip]>
    Call-ID: [call_id]
    CSeq: 1 INVITE
    Contact: <sip:sbc@[local_ip]:[local_port]>;+sip.src
    Require: siprec
    X-Customer: carlo
    Content-Type: multipart/mixed;boundary=part
    Content-Length: [len]

    --part
    Content-Type: application/sdp

    v=0
    o=- 1 1 IN IP4 [media_ip]
    s=-
    c=IN IP4 [media_ip]
    t=0 0
    m=audio [media_port] RTP/AVP 0
    a=inactive
    a=label:2
    m=audio 9 RTP/AVP 0
    a=inactive
    a=label:1

    --part
    Content-Type: application/rs-metadata+xml

    <recording xmlns="urn:ietf:params:xml:ns:recording:1">
    <participant participant_id="a"><nameID aor="sip:agent7@centre.example"/></participant>
    <participant participant_id="c"><nameID aor="sip:+4420@carrier.example"/></participant>
    <stream stream_id="s1"><label>1</label></stream>
    <stream stream_id="s2"><label>2</label></stream>
    <participantstreamassoc participant_id="a"><send>s1</send></participantstreamassoc>
    <participantstreamassoc participant_id="c"><send>s2</send></participantstreamassoc>
    </recording>
    --part--
  ]]></send>
  <recv response="200" rrs="true"/>
  <send><![CDATA[
    ACK [next_url] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    From: <sip:sbc@[local_ip]>;tag=[pid]
    To: <sip:srs@[remote_ip]>[peer_tag_param]
    Call-ID: [call_id]
    CSeq: 1 ACK
    Content-Length: 0
  ]]></send>
  <send retrans="500"><![CDATA[
    INVITE [next_url] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch];rport
    From: <sip:sbc@[local_ip]>;tag=[pid]
    To: <sip:srs@[remote_ip]>[peer_tag_param]
    Call-ID: [call_id]
    CSeq: 2 INVITE
    Content-Length: 0
  ]]></send>
  <recv response="200"/>
  <send><![CDATA[
    ACK [next_url] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch];rport
    From: <sip:sbc@[local_ip]>;tag=[pid]
    To: <sip:srs@[remote_ip]>[peer_tag_param]
    Call-ID: [call_id]
    CSeq: 2 ACK
    Content-Type: application/sdp
    Content-Length: [len]

    v=0
    o=- 1 2 IN IP4 [media_ip]
    s=-
    c=IN IP4 [media_ip]
    t=0 0
    m=audio [media_port] RTP/AVP 0
    a=sendonly
    m=audio 9 RTP/AVP 0
    a=sendonly
  ]]></send>
  <recv request="BYE" timeout="20000"/>
  <send><![CDATA[
    SIP/2.0 200 OK
    [last_Via:]
    [last_From:]
    [last_To:]
    [last_Call-ID:]
    [last_CSeq:]
    Content-Length: 0
  ]]></send>
</scenario>
