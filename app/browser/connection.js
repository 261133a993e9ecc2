// Fluent UI would otherwise fetch its fonts from outside.
window.FabricConfig = { fontBaseUrl: "" };

let socket;
window.WebSocket = class extends WebSocket {
  constructor(...args) {
    super(...args);
    socket = this;
    this.addEventListener("open", () => document.getElementById("cut-off")?.remove());
    this.addEventListener("close", () => document.activeElement?.blur()); // What is typed now would reach nobody.
    this.addEventListener("error", showDisconnected);
  }
};

// A WebSocket does not report why it failed, but fetching the page does. Wave keeps trying to reconnect.
async function showDisconnected() {
  const status = await fetch(document.baseURI).then((response) => response.status, () => null);
  const isColleague = document.body.dataset.baseUrl.includes("/shared/");
  let message = ["The studio is not answering", "This tab connects again by itself. What you typed is kept."];
  if (status === 401 || status === 403) {
    message = ["Your login has lapsed", "Open your link, or the one that llm-studio serve printed. What you typed is kept."];
  } else if (status === 404 && isColleague) {
    message = ["This link does not work any more", "Ask whoever sent it for a new one. Your votes are saved."];
  }
  if (socket.readyState !== WebSocket.OPEN) {
    document.getElementById("cut-off")?.remove();
    const [headline, advice] = message;
    const markup = `<div id="cut-off" role="alert"><h1>${headline}</h1><p>${advice}</p></div>`;
    document.body.insertAdjacentHTML("beforeend", markup);
  }
}

// Autosave. Wave holds input back until a button is pressed, and blocks the page while it sends. This sends at once.
document.addEventListener("DOMContentLoaded", () => {
  window.wave.args = new Proxy(window.wave.args, {
    set(args, name, value) {
      const isUserInput = window.event && !["message", "hashchange"].includes(window.event.type);
      if (isUserInput && args[name] !== value && socket?.readyState === WebSocket.OPEN) {
        socket.send(`~${JSON.stringify({ [name]: value })}`);
      }
      return Reflect.set(args, name, value);
    },
  });
});

// Wave shows the response to a failed upload as it is: nothing when the connection broke, and a proxy's whole page.
const openRequest = XMLHttpRequest.prototype.open;
XMLHttpRequest.prototype.open = function (method, url, ...rest) {
  this.addEventListener("readystatechange", () => {
    const isOurs = /^(text\/plain|application\/json)/.test(this.getResponseHeader("content-type") ?? "");
    if (String(url).endsWith("/_f/") && this.readyState === XMLHttpRequest.DONE && !isOurs) {
      const cause = this.status ? `refused on the way (status ${this.status})` : "interrupted";
      const value = `The upload was ${cause}, and nothing was kept. Check the connection, and upload the file again.`;
      Object.defineProperty(this, "responseText", { value });
    }
  });
  return openRequest.call(this, method, url, ...rest);
};
