// Prints the page at a URL, through the proxy of the environment if it names one.
import { EnvHttpProxyAgent, setGlobalDispatcher } from "undici";

if (process.env.https_proxy) setGlobalDispatcher(new EnvHttpProxyAgent());
console.log(await (await fetch(process.argv[2])).text());
