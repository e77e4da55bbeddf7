<?xml version="1.0" encoding="UTF-8"?>
<Response>
  <Start>
    <Stream url="wss://streamd.example.com/media" track="both_tracks">
      <Parameter name="speaker_id" value="alice"/>
    </Stream>
  </Start>
  <Enqueue>support</Enqueue>
</Response>
