import { token } from "../api.js";
import { h } from "../dom.js";
import { problem } from "../widgets.js";

export function signIn(onToken, reason) {
  const field = h("input", { type: "password", required: true, autocomplete: "off", autofocus: true });
  const submit = (event) => {
    event.preventDefault();
    const [, inLink] = field.value.split("#token=");
    token.set(inLink ? new URLSearchParams(`token=${inLink}`).get("token").trim() : field.value.trim());
    onToken();
  };
  return h(
    "main.sign-in",
    h(
      "form.card",
      { onsubmit: submit },
      h("img", { src: "icon.svg", alt: "" }),
      h("h1", "Sign in to agentloop"),
      h("p.muted", "Open the link that ", h("code", "agentloop serve"), " printed, or paste it here."),
      h("label", "Link or token", field),
      reason && problem({ message: reason }),
      h("button.primary", "Sign in"),
    ),
  );
}
