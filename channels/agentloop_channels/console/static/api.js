// The token and the requests that carry it. Local storage, unlike a cookie, is kept apart by port.

const TOKEN = "agentloop-token";

export const token = {
  get: () => localStorage.getItem(TOKEN),
  set: (value) => localStorage.setItem(TOKEN, value),
  clear: () => localStorage.removeItem(TOKEN),
};

export function queryOf(values) {
  return new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== "")).toString();
}

async function send(path, options = {}) {
  const sent = token.get() ?? "";
  const headers = { Authorization: `Bearer ${sent.replace(/[^ -~]/g, "?")}`, "Content-Type": "application/json" };
  const response = await fetch(`api/${path}`, { ...options, headers, credentials: "omit" }).catch(() => {
    throw new Error("The agent does not answer. Is agentloop serve running?");
  });
  if (response.status === 401 && sent === (token.get() ?? "")) dispatchEvent(new Event("refused"));
  const body = await response.json().catch(() => ({ error: `The answer could not be read (${response.status}).` }));
  if (!response.ok || body?.error) throw new Error(body.error);
  return body;
}

export const get = (path, values = {}) => send(`${path}?${queryOf(values)}`);
export const post = (path, body) => send(path, { method: "POST", body: JSON.stringify(body) });
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
