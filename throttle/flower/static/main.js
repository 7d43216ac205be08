import "./controls.js";
import "./readout.js";
import { keepLive } from "./live.js";

keepLive();
