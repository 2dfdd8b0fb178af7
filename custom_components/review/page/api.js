// Requests to the server. Addresses are relative, so they carry the token of the page's own address.

const GONE = "The server cannot be reached. If it has stopped, start it again and open the address that it prints.";

/** Throws an error with the server's message and `status`, which is 0 if there was no answer. */
export async function request(method, path, body, signal) {
  const content = body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  let response;
  try {
    response = await fetch(`api/${path}`, { method, signal, ...content });
  } catch {
    throw Object.assign(new Error(GONE), { status: 0 });
  }
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.headers.get("Content-Type").includes("json") ? response.json() : response.arrayBuffer();
}

export const get = (path, signal) => request("GET", path, null, signal);
