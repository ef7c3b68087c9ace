mod files;
mod loading;
