// Requests to the daemon, and its stream of events.

const authorised = () => ({ Authorization: `Bearer ${sessionStorage.token}` });

export async function ask(method, path, fields = {}, body = undefined) {
  const query = new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
  // Ids go in the query, since a browser takes "." or ".." in a path for a folder.
  const response = await fetch(`v1/${path}?${query}`, { method, body, headers: authorised() });
  const reply = await response.json();
  if (!reply.ok) throw new Error(reply.message);
  return reply;
}

/** Gives each event to `take`, with the moment it runs out. Returns once the token is refused. */
export async function follow(take, lose) {
  for (;;) {
    const stop = new AbortController();
    let timer = setTimeout(() => stop.abort(), 5000);
    try {
      const response = await fetch("v1/events", { headers: authorised(), signal: stop.signal });
      if (response.status === 401) return;
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let rest = "";
      let offset = Infinity; // of our clock from the daemon's; an event may have waited on its way
      for (let read; !(read = await reader.read()).done; ) {
        const messages = (rest + read.value).split("\n\n");
        rest = messages.pop();
        for (const message of messages) {
          const event = JSON.parse(message.slice("data: ".length));
          offset = Math.min(offset, performance.now() - Date.parse(event.time));
          const expiry = Date.parse(event.time) + offset + 1000 * event.valid_for_s;
          if (event.type === "heartbeat") {
            clearTimeout(timer);
            timer = setTimeout(() => stop.abort(), expiry - performance.now());
          }
          take(event, expiry);
        }
      }
    } catch (error) {
      console.debug(error);
    }
    clearTimeout(timer);
    lose();
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}
