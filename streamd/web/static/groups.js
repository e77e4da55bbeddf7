// The page of voices that have tried several accounts.

import { action, confirmed, watch } from "./actions.js";
import { ask } from "./api.js";
import { loader, table } from "./list.js";
import { heading, make } from "./page.js";
import { callLink, speakerLink } from "./route.js";
import { counted, time } from "./words.js";

export function groupsPage() {
  const content = make("div.stack", { tabIndex: -1 });
  const load = loader(content, async () => {
    const { groups } = await ask("GET", "fraud-groups");
    return groups.length ? groups.map(section) : make("p.empty", {}, "No voice has been rejected on more than one account lately.");
  });

  function section({ id, speaker_ids, calls }) {
    const forget = () => confirmed({
      title: "Forget this voice?",
      text: "Its next call will not be linked to these. The records of the calls stay.",
      verb: "Forget",
      request: ["DELETE", "fraud-groups/-", { group: id }],
      done: "The voice has been forgotten.",
    });
    const columns = { Started: (call) => time(call.time), Call: ({ call_id }) => callLink(call_id), "Claimed to be": ({ speaker_id }) => speakerLink(speaker_id) };
    return make("section", {},
      make("div.bar", {},
        make("h3", {}, `One voice on ${counted(speaker_ids.length, "account")}, in ${counted(calls.length, "call")} `, make("span.quiet.small", {}, id)),
        action("Add to watchlist…", "manage", async () => (await watch({ group: id })) && load()),
        action("Forget…", "manage", async () => (await forget()) && load()),
      ),
      table(columns, calls),
    );
  }

  load();
  const about = make("p.quiet", {}, "Rejected voices are remembered for a while. These have claimed more than one account.");
  return { element: make("section.card", { id: "groups" }, heading("Fraud groups"), about, content) };
}
