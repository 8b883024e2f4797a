// The public names of `freshet/serve`.

export { createHandler, type Handler, type HandlerOptions } from './handler.js';
