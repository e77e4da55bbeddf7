<?xml version="1.0" encoding="UTF-8"?>
<Response>
  <Stream audioTrack="both" contentType="audio/x-mulaw;rate=8000">wss://streamd.example.com/plivo?speaker_id=alice</Stream>
  <Dial><Number>+15550100</Number></Dial>
</Response>
