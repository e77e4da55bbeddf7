<?xml version="1.0" encoding="UTF-8"?>
<Response>
  <Start>
    <Stream url="wss://streamd.example.com:9093/" track="both_tracks" authBearerToken="CHANGE-ME">
      <Parameter name="speaker_id" value="alice"/>
    </Stream>
  </Start>
  <Enqueue>support</Enqueue>
</Response>
