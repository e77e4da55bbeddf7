<!-- Needs mod_audio_stream. "stereo" is the caller, then the agent; streamd refuses "mixed". -->
<extension name="streamd" continue="true">
  <condition>
    <action application="set" data="STREAM_EXTRA_HEADERS={&quot;Authorization&quot;:&quot;Bearer CHANGE-ME&quot;}"/>
    <action application="set" data="api_on_answer=uuid_audio_stream ${uuid} start ws://127.0.0.1:9093/?call_id=${uuid}&amp;sampleRate=8000&amp;mixType=stereo stereo 8k"/>
  </condition>
</extension>
