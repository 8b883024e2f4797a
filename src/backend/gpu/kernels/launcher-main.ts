// The launcher's entry.

import { send, tieToParent } from './compile-child.js';
import { relay } from './launcher.js';

tieToParent();
process.on('message', relay(send));
